"""Text, HTML, charts, reports and live progress.

A view (`views/`) converts a result object to blocks (`blocks.py`), and a renderer (`renderers/`) converts blocks to
text, HTML or Markdown. `__init__.pyi` lists the functions that result objects call. Each is imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
