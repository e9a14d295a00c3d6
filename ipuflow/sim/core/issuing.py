"""Decoding, and one issue of a worker: an instruction or a bundle. Everything here is traced."""

import operator
from collections import defaultdict
from functools import reduce

from ipuflow.jit import finish, native, switch, when
from ipuflow.sim.core.causes import Cause
from ipuflow.sim.core.cpu import Cpu
from ipuflow.sim.core.state import DECODED_WORDS, Core
from ipuflow.target import chip
from ipuflow.target.isa.forms import BUNDLED, all_forms

_INVALID = 0  # in place of a form's number
FORMS = dict(enumerate(sorted(all_forms(), key=lambda candidate: candidate.is_aux), 1))
_FIRST_AUX = min(number for number, candidate in FORMS.items() if candidate.is_aux)


def _trace_decoder(word: int, numbers: list[int], known: int) -> None:
    """A tree of switches, each on the bits that all the forms that are left care about."""
    masks = [FORMS[number].mask for number in numbers]
    shared = reduce(operator.and_, masks) & ~known
    if len(numbers) == 1 or not shared:
        for number, mask in zip(numbers, masks, strict=True):
            with when(word & mask == FORMS[number].match):
                finish(number)
        return
    groups = defaultdict(list)
    for number in numbers:
        groups[FORMS[number].match & shared].append(number)
    for match in switch(word & shared, groups):
        if match is not None:
            _trace_decoder(word, groups[match], known | shared)


@native
def _decode(word: int) -> int:
    _trace_decoder(word, list(FORMS), 0)
    return _INVALID


def form_number(core: Core, word: int) -> int:
    slot = word * 0x9E3779B1 >> 24 & DECODED_WORDS - 1
    with when(core.decoded[slot] >> 16 != word, rarely=True):
        core.decoded[slot] = word << 16 | _decode(word)
    return core.decoded[slot] & 0xFFFF


def _dispatch(cpu: Cpu, number: int, word: int, aux: bool) -> None:
    forms = {key: candidate for key, candidate in FORMS.items() if cpu.knows(candidate) and candidate.is_aux == aux}
    for case in switch(number, forms):
        if case is None:
            cpu.meet_unknown(word)
        else:
            with cpu.executing(forms[case], word):
                if not cpu.form.can_repeat:
                    cpu.require(cpu.context.repeat_count == 0, Cause.BAD_IN_REPEAT, word)
                cpu.perform()


def issue_in_worker(cpu: Cpu) -> int:
    """Do what is at the PC, and move on. Returns whether the worker is then at the top of a loop."""
    issue = cpu.issue
    context = cpu.context
    word = issue.aux_word = cpu.fetch(issue.pc)
    main = issue.aux_form = form_number(cpu.core, word)
    issue.next_pc = issue.pc + 4
    issue.lasts = chip.WORKERS
    issue.held_words = 0
    repeating = context.repeat_count
    is_bundle = word & BUNDLED != 0
    with when(is_bundle):
        issue.aux_word = cpu.fetch(issue.next_pc)
        issue.aux_form = form_number(cpu.core, issue.aux_word)
        cpu.require(issue.aux_word & BUNDLED, Cause.BAD_INSTRUCTION, issue.aux_word)
        issue.next_pc += 4
    with when(is_bundle == 0):
        cpu.require(repeating == 0, Cause.BAD_IN_REPEAT, word)
    cpu.trace(word, issue.aux_word)
    with when(is_bundle | (issue.aux_form >= _FIRST_AUX)):
        _dispatch(cpu, issue.aux_form, issue.aux_word, aux=True)
    with when(is_bundle | (main < _FIRST_AUX)):
        _dispatch(cpu, main, word, aux=False)
    with when(issue.held_words):
        cpu.release_held()
    with when(repeating), when(issue.next_pc == context.repeat_end):
        context.repeat_count = repeating - 1
        with when(repeating > 1):
            issue.next_pc = context.repeat_first
    is_at_loop = (issue.next_pc <= issue.pc) | (context.repeat_count > repeating)
    cpu.retire()
    return is_at_loop
