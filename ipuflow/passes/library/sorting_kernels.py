"""The kernels that sort. They work on entries of WORDS words: an integer key, and perhaps a tag.

Keys ascend in the order that is wanted. A tag is twice the element's position, plus its sign bit. It breaks ties, which
makes the sort stable. Without tags, elements with equal keys are the same, but for the two zeros. So a zero's key is
its tag, in a gap that is opened between the negative keys and the positive ones. All NaNs share one key, to make room.
"""

from ipuflow.passes.library.calls import LibraryKernel, kernel

ZERO_KEYS = 2**23 - 2  # the gap reaches so far on each side of 0, which serves rows of as many elements

_KEYS = f"""
    ZERO_KEYS = {ZERO_KEYS}
    SIGN = -(2**31)
    LAST_KEY = 2**31 - 1
    INFINITY = 0x7F800000

    def key_of(bits, tag):
        if not FLOATS:
            return ~bits if DESCENDING else bits
        magnitude = bits & LAST_KEY
        is_negative = (bits < 0) & (magnitude <= INFINITY)
        key = min(magnitude, INFINITY + 1) + ZERO_KEYS
        key = where(is_negative != DESCENDING, -key, key)
        return where(magnitude == 0, tag - ZERO_KEYS if WORDS == 1 else 0, key)

    def bits_of(key, tag):
        if not FLOATS:
            return ~key if DESCENDING else key
        magnitude = abs(key) - ZERO_KEYS
        bits = where((key < 0) != DESCENDING, magnitude | SIGN, magnitude)
        bits = where(magnitude > INFINITY, 0x7FC00000, bits)
        return where(magnitude <= 0, (key + ZERO_KEYS if WORDS == 1 else tag) << 31, bits)
"""

# Two sorted runs, a and b, are merged. Unless BY_TAG, all of a came before all of b to begin with, so a wins ties.
_MERGING = """
    def goes_first(b, j, a, i):
        # Whether entry j of b comes before entry i of a.
        is_less = b[WORDS * j] < a[WORDS * i]
        if BY_TAG and WORDS == 2:
            return is_less | ((b[2 * j] == a[2 * i]) & (b[2 * j + 1] < a[2 * i + 1]))
        return is_less

    def halved(low, high, middle, is_past):
        return where(is_past, low, middle + 1), where(is_past, middle, high)

    def taken_from_a(a, a_count, b, b_count, count):
        # How many of the first `count` entries of the merge come from a.
        low = max(0, count - b_count)
        high = min(count, a_count)
        while low < high:
            i = (low + high) >> 1
            low, high = halved(low, high, i, goes_first(b, count - 1 - i, a, i))
        return low

    def until_one_ends(a, a_count, b, b_count):
        # How many entries of the merge it takes to use up one run; and an array that has the others at their places.
        if b_count == 0:
            return 0, a
        low = 0
        if goes_first(b, b_count - 1, a, a_count - 1):
            high = a_count
            while low < high:
                i = (low + high) >> 1
                low, high = halved(low, high, i, goes_first(b, b_count - 1, a, i))
            return b_count + low, a + -WORDS * b_count
        high = b_count
        while low < high:
            j = (low + high) >> 1
            low, high = halved(low, high, j, not goes_first(b, j, a, a_count - 1))
        return a_count + low, b + -WORDS * a_count

    def merge(out, a, a_count, b, b_count, start, stop, i):
        # Entries `start` to `stop` of the merge, to the same places in `out`. Of those before them, i come from a.
        mixed, rest = until_one_ends(a, a_count, b, b_count)
        j = start - i
        for place in range(start, min(mixed, stop)):  # it has no branch, and needs no test for the runs' ends
            takes_b = goes_first(b, j, a, i)
            key = min(a[WORDS * i], b[WORDS * j])
            if WORDS == 2:
                out[2 * place + 1] = where(takes_b, b[2 * j + 1], a[2 * i + 1])
            out[WORDS * place] = key
            j += int32(takes_b)
            i += int32(takes_b) ^ 1
        for word in range(WORDS * max(start, mixed), WORDS * stop):
            out[word] = rest[word]

    def merge_together(out, a, a_count, b, b_count, first, count):
        # `count` entries of the merge, from `first` on. Each worker makes a sixth of them.
        share = (min(max(count, 0), LENGTH) + WORKERS - 1) // WORKERS  # the bounds make the division quick
        start = first + min(worker() * share, count)
        stop = min(start + share, first + count)
        merge(out + -WORDS * first, a, a_count, b, b_count, start, stop, taken_from_a(a, a_count, b, b_count, start))
"""

MERGE_BLOCKS = kernel(
    "merge_blocks",
    "BY_TAG = True",
    _MERGING,
    """
    def kernel(out: Out[int32], own: In[int32], other: In[int32], other_count: int32, first: int32):
        merge_together(out, own, LENGTH, other, other_count, first, LENGTH)
    """,
)

# It sorts each of ROWS rows of LENGTH elements, and keeps the first KEPT entries. A row is the part from `position`
# on of one that has SIZE elements. Either each worker takes whole rows, or each sorts a sixth and all merge those.
SORT_BLOCKS = kernel(
    "sort_blocks",
    "BY_TAG = False",
    _KEYS,
    _MERGING,
    """
    FIRST_RUN = 8
    OWN_RUN = (LENGTH + WORKERS - 1) // WORKERS if SHARES_ROWS else LENGTH

    def insert_into_runs(out, x, position, count):
        for i in range(count):
            bits = x[i]
            tag = 2 * (position + i) + int32(uint32(bits) >> 31)
            key = where(position + i < SIZE, key_of(bits, tag), LAST_KEY)
            at = WORDS * i
            while at & (WORDS * FIRST_RUN - 1) != 0 and key < out[at - WORDS]:
                for word in unrolled(WORDS):
                    out[at + word] = out[at - WORDS + word]
                at -= WORDS
            out[at] = key
            if WORDS == 2:
                out[at + 1] = tag

    def merge_runs(here, there, count, run, longest, is_shared):
        # It doubles the runs until they are `longest`, and gives the two arrays, with the entries in the first.
        while run < longest:
            if is_shared:
                barrier()
            first = 0
            while first < count:
                a = here + WORDS * first
                a_count = min(min(count - first, run), KEPT)
                b_count = min(min(max(count - first - run, 0), run), KEPT)
                kept = min(a_count + b_count, KEPT)
                if is_shared:
                    merge_together(there + WORDS * first, a, a_count, a + WORDS * run, b_count, 0, kept)
                else:
                    merge(there + WORDS * first, a, a_count, a + WORDS * run, b_count, 0, kept, 0)
                first += 2 * run
            here, there = there, here
            run *= 2
        return here, there

    def sort_alone(here, there, x, position, count):
        insert_into_runs(here, x, position, count)
        return merge_runs(here, there, count, FIRST_RUN, OWN_RUN, False)

    def kernel(out: Out[int32], spare: Out[int32], x: In[int32], position: int32):
        if SHARES_ROWS:
            first = min(worker() * OWN_RUN, LENGTH)
            count = min(OWN_RUN, LENGTH - first)
            for row in range(ROWS):
                own = spare + WORDS * first
                here, there = sort_alone(own, own + WORDS * LENGTH, x + (row * LENGTH + first), position + first, count)
                here, there = merge_runs(here + -WORDS * first, there + -WORDS * first, LENGTH, OWN_RUN, LENGTH, True)
                barrier()
                for word in range(worker(), WORDS * KEPT, WORKERS):
                    out[row * WORDS * KEPT + word] = here[word]
                barrier()
        else:
            own = spare + worker() * 2 * WORDS * LENGTH
            for row in range(worker(), ROWS, WORKERS):
                here, there = sort_alone(own, own + WORDS * LENGTH, x + row * LENGTH, position, LENGTH)
                for word in range(WORDS * KEPT):
                    out[row * WORDS * KEPT + word] = here[word]
    """,
)


def unpacking(dtype: str) -> LibraryKernel:
    """From COUNT entries to their values, of that dtype, and their positions."""
    text = f"""
    def kernel(values: Out[{dtype}], positions: Out[int32], entries: In[int32]):
        bits = values.view(int32)
        for i in parallel(COUNT):
            tag = entries[WORDS * i + WORDS - 1]
            bits[i] = bits_of(entries[WORDS * i], tag)
            if WORDS == 2:
                positions[i] = tag >> 1
    """
    return kernel("unpack_sorted", _KEYS, text)
