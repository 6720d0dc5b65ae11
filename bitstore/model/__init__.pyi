from .file import check_destination as check_destination, read_model as read_model
from .fitted import Model as Model
