from .likelihood import check_likelihood as check_likelihood
