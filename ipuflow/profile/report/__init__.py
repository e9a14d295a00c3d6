"""A profile as one HTML page. The words and tables are written here, and the scripts of assets/ draw the charts."""

from ipuflow.profile.report.notebook import notebook_html
from ipuflow.profile.report.page import report_html

__all__ = ["notebook_html", "report_html"]
