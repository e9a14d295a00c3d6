"""When attention's scores can be FP16, whose lowest value must then stand for minus infinity."""

# A key is hidden by -65,504, which a scale between these leaves far below any other score.
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-7, 2.0**7
_GREATEST_HIDING_FILL = -1000.0  # a bool mask is taken only if its fill leaves a key no weight


def suits_half_scores(scale: float, fill: float, mask_dtype: str | None) -> bool:
    """Whether attention with FP16 partials can have its scores in FP16 too. FP8 operands need that."""
    suits_mask = mask_dtype != "bool" or fill <= _GREATEST_HIDING_FILL
    return suits_mask and _LEAST_SCALE <= scale <= _GREATEST_SCALE
