from .model import LanguageModel as LanguageModel
from .sampling import Sampling as Sampling
