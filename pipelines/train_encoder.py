"""Fine-tuning: the last layers of all-MiniLM-L6-v2 and a new head learn to tell praise from complaint, in FP16.

ipuflow run pipelines/train_encoder.py
ipuflow run pipelines/train_encoder.py --set layers=1 --set steps=20

It needs the extra `reference`, and downloads the model. The sentences and their labels were written for this example by
a language model. The trained weights go back into the PyTorch module, which must then agree with the chip.
"""

import numpy as np
import torch
import transformers

import ipuflow as ipu
from ipuflow import ops

name = ipu.option("model", "sentence-transformers/all-MiniLM-L6-v2")
layers = ipu.option("layers", 2)
steps = ipu.option("steps", 6)
PRAISE = ["The soup was wonderful.", "A joy to use.", "It came early, and works well.", "I would gladly stay again."]
COMPLAINTS = ["The soup was cold.", "A pain to use.", "It came late, and broken.", "I will never stay again."]
MOST_DIFFERENCE = 0.01  # between the chip's last loss and PyTorch's

try:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoder = transformers.AutoModel.from_pretrained(name)
except (OSError, ValueError) as error:
    raise ipu.Error(f"{name} cannot be loaded: {str(error).splitlines()[0]}; change --set model=") from None
if not 1 <= layers <= len(encoder.encoder.layer) or steps < 1:
    raise ipu.Error(f"train 1 to {len(encoder.encoder.layer)} layers for at least one step, as in --set layers=2")


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = encoder
        self.head = torch.nn.Linear(encoder.config.hidden_size, 2)

    def forward(self, input_ids, attention_mask):
        return self.head(self.encoder(input_ids, attention_mask).last_hidden_state[:, 0])


torch.manual_seed(0)
model = Classifier().eval()  # with no dropout, so that PyTorch can check the loss
model.encoder.requires_grad_(False)
model.encoder.encoder.layer[-layers:].requires_grad_(True)
tokens = tokenizer(PRAISE + COMPLAINTS, padding=True, return_token_type_ids=False, return_tensors="pt")
labels = torch.tensor([1] * len(PRAISE) + [0] * len(COMPLAINTS))

g = ipu.from_torch(model, kwargs=dict(tokens), dtype="float16")
loss = ops.cross_entropy(g.tensor("output"), g.input("labels", labels.shape, "int32"))
step = ipu.optim.AdamW(g.parameters, lr=2e-4).minimize(loss, max_norm=1.0)  # it leaves the frozen ones alone
g.output("loss", loss)
g.output("skipped", step.skipped)


def fine_tune(session):
    batch = {key: value.numpy().astype(np.int32) for key, value in {**tokens, "labels": labels}.items()}
    losses = []
    for number in range(steps):
        outputs = session.run(batch)
        losses.append(outputs["loss"])
        note = ", which overflowed, so the loss scale was halved" if outputs["skipped"] else ""
        print(f"step {number + 1} of {steps}: loss {outputs['loss']:.4f}{note}", flush=True)

    model.load_state_dict({key: torch.from_numpy(value) for key, value in session.parameters().items()})
    with torch.no_grad():
        in_pytorch = torch.nn.functional.cross_entropy(model(**tokens), labels).item()
    on_chip = session.run(batch)["loss"]  # a call's loss is from before its own update
    print(f"with the trained weights, the loss is {on_chip:.4f} on the chip, and {in_pytorch:.4f} in PyTorch")
    return {"losses": [*losses, on_chip], "loss in PyTorch": in_pytorch}


def has_learnt(outputs):
    first, *_, last = outputs["losses"]
    assert last < first, f"the loss has gone from {first:.4f} to {last:.4f}"
    assert abs(last - outputs["loss in PyTorch"]) <= MOST_DIFFERENCE, "PyTorch's loss with these weights differs"


pipeline = ipu.Pipeline(g, drive=fine_tune, check=has_learnt, tiles=ipu.option("tiles", 256))
