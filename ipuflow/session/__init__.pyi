from .loaded import Session as Session
from .loaded import load as load
