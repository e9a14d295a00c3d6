"""An order for the nodes of a block that keeps few values alive at once."""

from collections import Counter, defaultdict

from ipuflow.kernels.ir import EFFECTS, Block, Builder, Node


def order_nodes(b: Builder) -> None:
    escaping = {each for block in b.blocks for node in block.nodes for each in node.args if each.block is not block}
    escaping |= {each for block in b.blocks for phi in block.phis for each in phi.args}
    escaping |= {block.test for block in b.blocks if block.test}
    for loop in b.loops:
        escaping |= {node for node in (loop.count, loop.further, *(each.args[0] for each in loop.cursors)) if node}
    for block in b.blocks:
        if len(block.nodes) > 1:
            block.nodes = _Order(block, escaping).nodes


class _Order:
    """Each value is computed when it is first needed, or sooner if that frees as many registers as it takes."""

    def __init__(self, block: Block, escaping: set[Node]) -> None:
        self.block, self.escaping = block, escaping
        self.nodes: list[Node] = []
        self.waiting = set(block.nodes)
        self.users: dict[Node, list[Node]] = defaultdict(list)
        self.height: dict[Node, int] = {}
        for node in block.nodes:
            self.height[node] = 1 + max((self.height.get(each, 0) for each in node.args), default=0)
            for each in set(node.args):
                self.users[each].append(node)
        self.uses_left = Counter({node: len(users) for node, users in self.users.items()})

        loads = []
        for node in block.nodes:
            if node.op == "load":
                loads.append(node)
            elif node.op in EFFECTS:
                needs = sorted(node.args, key=lambda each: -self.height.get(each, 0))
                if node.op != "asm" or any(line.stores for line in node.data.lines):
                    needs, loads = needs + loads, []
                for each in (*needs, node):
                    self._need(each)
        for node in sorted((each for each in block.nodes if each in escaping), key=lambda each: -self.height[each]):
            self._need(node)

    def _need(self, root: Node) -> None:
        stack = [root]
        while stack:
            if stack[-1] not in self.waiting:
                stack.pop()
            elif missing := [each for each in stack[-1].args if each in self.waiting]:
                stack.append(max(missing, key=self.height.__getitem__))
            else:
                self._emit(stack.pop())

    def _emit(self, node: Node) -> None:
        candidates: list[Node] = []
        while True:
            self.waiting.remove(node)
            self.nodes.append(node)
            for each in dict.fromkeys(node.args):
                self.uses_left[each] -= 1
                if self.uses_left[each] == 1:
                    candidates += self.users[each]
            candidates += reversed(self.users[node])
            while candidates and not self._is_free(candidates[-1]):
                candidates.pop()
            if not candidates:
                return
            node = candidates.pop()

    def _is_free(self, node: Node) -> bool:
        if (
            node not in self.waiting
            or node.op == "load"
            or node.op in EFFECTS
            or not self.waiting.isdisjoint(node.args)
        ):
            return False
        dying = (each for each in set(node.args) if self.uses_left[each] == 1 and each.block is self.block)
        freed = sum(each.width for each in dying if each.file == node.file and each not in self.escaping)
        return node.op in ("lane", "result") or freed >= node.width
