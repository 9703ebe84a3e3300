channels:
- conda-forge
dependencies:
- python=3.11.7
- pip<=26.3.1
- pip:
  - mlflow==3.19.0
  - torch==2.13.0
  - numpy==2.4.6
  - safetensors==0.8.0
  - pydantic==2.14.4
  - av==18.1.1
  - opencv-python-headless==5.1.0.95
  - ai-edge-litert==2.4.1
  - fsspec==2026.9.0
  - s3fs==2026.9.0
  - platformdirs==4.16.0
  - tqdm==4.70.2
  - pip==26.3.1
  - huggingface_hub==2.8.0
  - silero-vad==6.3
  - pillow==13.0.0
  - pyworld-prebuilt==0.3.6.post1
  - num2words==0.5.14
name: mlflow-env
