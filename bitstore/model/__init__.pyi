from .file import check_destination as check_destination, load as load, save as save
