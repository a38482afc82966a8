"""Click an object, click a goal, and a robot arm pushes it there.

Names load on first use, so that a program pays for torch only if it learns or plans.
`__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
