from .calling import BaseSession as BaseSession
from .loaded import Session as Session
from .opening import load as load
