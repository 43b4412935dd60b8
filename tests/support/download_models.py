"""Gets the two small public models that some tests use. The tests themselves never use the network."""

from huggingface_hub import snapshot_download

for name in ("sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"):
    print(snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt"], ignore_patterns="*/*"))
