# The libraries that jobs import, for `--software-deployment-method conda`. They come from pip,
# because conda-forge's builds lag behind the versions that the package requires.
channels:
  - conda-forge
dependencies:
  - python >=3.15
  - pip
  - pip:
      - jinja2>=3.1.6
      - markupsafe>=3.0.4
      - matplotlib>=3.11.2
      - narwhals>=2.31.0
      - numpy>=2.6.0
      - packaging>=25.0
      - pandas>=3.1.2
      - pyarrow>=27.0.0
      - pydantic>=2.14.4
      - python-calamine>=0.12.0
      - pyyaml>=6.0.5
      - regex>=2027.1.8
      - scikit-learn>=1.10.0
      - scikit-posthocs>=0.20.0
      - scipy>=1.18.1
      - statsmodels>=0.15.0
      - threadpoolctl>=3.8.0
