from .api.load import load as load
from .errors import InputError as InputError

__version__: str
