"""Sphinx configuration: the Markdown manual, and an API reference from the docstrings."""

import smallsample
import smallsample.sklearn

project = "smallsample"
release = smallsample.__version__
extensions = ["myst_parser", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
html_theme = "sphinx_rtd_theme"
html_static_path = ["_static"]
html_css_files = ["tables.css"]
html_show_copyright = False
default_role = "literal"
myst_heading_anchors = 4
smartquotes = False  # it would turn --flag into an en dash
napoleon_use_ivar = True
napoleon_use_rtype = False
strip_signature_backslash = True  # keeps the trailing underscore of attributes such as classes_
autodoc_typehints = "none"  # the docstrings state the types

# The API reference lists exactly the exported names.
autosummary_ignore_module_all = False
autodoc_default_options = {
    "exclude-members": "set_fit_request, set_score_request, set_transform_request"
}
