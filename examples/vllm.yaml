# Llama 3.3 70B on four GPUs, with vLLM's own image.
#
#   berth secret set hf-token    # a Hugging Face token that may read the model
#   berth apply -f examples/vllm.yaml
#
# OpenAI clients then use https://GATEWAY/e/llm/v1, with a berth token as their API key.
name: llm
image: docker.io/vllm/vllm-openai:v0.11.0
args:
  - --model=meta-llama/Llama-3.3-70B-Instruct
  - --served-model-name=llm
  - --tensor-parallel-size=4
  - --max-model-len=32768
  - --host=0.0.0.0
  - --port=$(PORT)
port: 8000
env:
  HF_TOKEN: {secret: hf-token}
# Each host downloads the weights and compiles the kernels once.
cache: [/root/.cache/huggingface, /root/.cache/vllm]
health: /health
resources:
  gpu: {type: h100-80gb, count: 4}
  # The four workers talk through it.
  sharedMemory: 16Gi
scaling:
  min: 1
  max: 2
  utilization:
    metrics:
      # One request can hold a GPU at 100%, so its duty cycle says little. Set the target below the
      # number of requests at which one replica's tokens come too slowly for you.
      requests:
        target: 24
        replica: {series: [vllm:num_requests_running, vllm:num_requests_waiting]}
