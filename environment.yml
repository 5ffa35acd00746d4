# ./run reads the packages line by line, so keep each on a line of its own, without a comment.
name: fbno
channels:
  - conda-forge
dependencies:
  # As in .python-version. mpi4py and h5py have no build for 3.15 yet.
  - python=3.14
  - pip
  - hatchling
  - editables
  # The reference. DOLFINx brings the C compiler that its forms need.
  - fenics-dolfinx=0.11
  - petsc4py
  - mpi4py
  - mpich
  - python-gmsh>=4.15
  # The operator. OpenBLAS, because MKL runs its slow kernels on AMD processors.
  - pytorch-cpu>=2.10
  - libblas=*=*openblas
  # What must share their BLAS, NumPy or HDF5
  - numpy>=2.5
  - scipy>=1.18
  - h5py>=3.16
  - matplotlib-base>=3.11
  - pip:
      - jinja2>=3.1.6
      - pydantic>=2.14
      - safetensors>=0.8
      - threadpoolctl>=3.8
      - tomli-w>=1.2
      - typer>=0.37
      # Tests and checks
      - hypothesis
      - import-linter>=2.18
      - mypy>=2.5
      - pytest>=9.2
      - pytest-xdist
      - ruff>=0.17
      - sympy
      - vtk
