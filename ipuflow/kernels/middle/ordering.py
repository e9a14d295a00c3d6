"""An order for the nodes of a block that keeps few values alive at once."""

from collections import Counter, defaultdict

from ipuflow.kernels.ir import ACCUMULATING, EFFECTS, BasicBlock, SsaBuilder, SsaNode


def order_nodes(b: SsaBuilder) -> None:
    escaping = {
        argument for block in b.blocks for node in block.nodes for argument in node.args if argument.block is not block
    }
    escaping |= {argument for block in b.blocks for phi in block.phis for argument in phi.args}
    escaping |= {block.test for block in b.blocks if block.test}
    for loop in b.loops:
        escaping |= {node for node in (loop.count, loop.further, *(cursor.args[0] for cursor in loop.cursors)) if node}
    for block in b.blocks:
        if len(block.nodes) > 1:
            block.nodes = _Order(block, escaping).nodes


class _Order:
    """Each value is computed when it is first needed, or sooner if that frees as many registers as it takes."""

    def __init__(self, block: BasicBlock, escaping: set[SsaNode]) -> None:
        self.block = block
        self.escaping = escaping
        self.nodes: list[SsaNode] = []
        self.waiting = set(block.nodes)
        self.users: dict[SsaNode, list[SsaNode]] = defaultdict(list)
        self.height: dict[SsaNode, int] = {}
        for node in block.nodes:
            self.height[node] = 1 + max((self.height.get(argument, 0) for argument in node.args), default=0)
            for argument in set(node.args):
                self.users[argument].append(node)
        self.uses_left = Counter({node: len(users) for node, users in self.users.items()})

        loads = []
        for node in block.nodes:
            if node.op == "load":
                loads.append(node)
            elif node.op in EFFECTS:
                needs = sorted(node.args, key=lambda ready_node: -self.height.get(ready_node, 0))
                if any(line.stores for line in node.data.lines) if node.op == "asm" else node.op not in ACCUMULATING:
                    needs = needs + loads
                    loads = []
                for argument in (*needs, node):
                    self._need(argument)
        for node in sorted(
            (node for node in block.nodes if node in escaping), key=lambda argument: -self.height[argument]
        ):
            self._need(node)

    def _need(self, root: SsaNode) -> None:
        stack = [root]
        while stack:
            if stack[-1] not in self.waiting:
                stack.pop()
            elif missing := [argument for argument in stack[-1].args if argument in self.waiting]:
                stack.append(max(missing, key=self.height.__getitem__))
            else:
                self._emit(stack.pop())

    def _emit(self, node: SsaNode) -> None:
        candidates: list[SsaNode] = []
        while True:
            self.waiting.remove(node)
            self.nodes.append(node)
            for argument in dict.fromkeys(node.args):
                self.uses_left[argument] -= 1
                if self.uses_left[argument] == 1:
                    candidates += self.users[argument]
            candidates += reversed(self.users[node])
            while candidates and not self._is_free(candidates[-1]):
                candidates.pop()
            if not candidates:
                return
            node = candidates.pop()

    def _is_free(self, node: SsaNode) -> bool:
        if (
            node not in self.waiting
            or node.op == "load"
            or node.op in EFFECTS
            or not self.waiting.isdisjoint(node.args)
        ):
            return False
        dying = (
            argument for argument in set(node.args) if self.uses_left[argument] == 1 and argument.block is self.block
        )
        freed = sum(
            argument.width for argument in dying if argument.file == node.file and argument not in self.escaping
        )
        return node.op in ("lane", "result") or freed >= node.width
