"""The stages behind `ipu.baremetal`: assembling, linking, converting images, and running them."""
