# conda env create -f environment.yml && conda activate ulib && ulib book
name: ulib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -c requirements.lock
      - -e .[dev]
