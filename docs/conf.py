from importlib.metadata import version as installed_version

project = "pymc_nonempirical"
author = copyright = "The pymc_nonempirical developers"
release = installed_version(project)

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = project
default_role = "literal"

myst_heading_anchors = 2
nb_execution_mode = "force"
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_execution_in_temp = True

autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
