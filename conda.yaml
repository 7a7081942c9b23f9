name: earlycall
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  # For the MLP and the judge. pip's Linux build brings several GB of CUDA; on a GPU, make this pytorch-gpu.
  - pytorch-cpu>=2.6
  - pip:
      - ".[judge,postgres]"
