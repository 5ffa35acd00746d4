# ./run reads the packages line by line, so keep each on a line of its own, without a comment.
name: fbno
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - hatchling
  - editables
  # The reference. DOLFINx brings the C compiler that its forms need.
  - fenics-dolfinx=0.11
  - petsc4py
  - mpi4py
  - mpich
  - python-gmsh>=4.13
  # The operator. OpenBLAS, because MKL runs its slow kernels on AMD processors.
  - pytorch-cpu>=2.5.1
  - libblas=*=*openblas
  - safetensors>=0.4
  # Both, the reports and the command
  - numpy>=2
  - scipy>=1.15
  - h5py>=3.11
  - matplotlib-base>=3.8.4
  - pydantic>=2.7
  - typer>=0.17.5
  - jinja2>=3.1
  - threadpoolctl>=3
  - tomli-w>=1
  # Tests and checks
  - pytest>=8
  - pytest-xdist
  - hypothesis
  - sympy
  - ruff
  - mypy
  - pip:
      - import-linter>=2.18
