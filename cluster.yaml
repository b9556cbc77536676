# A Ray cluster on AWS: an on-demand head that runs no trials, and GPU spot workers from zero.
# docs/cluster.md has the one-time set-up. This file is checked offline; it was never launched.
#
#   ray up cluster.yaml --disable-usage-stats      # from this folder
#   ray dashboard cluster.yaml                     # an SSH tunnel; leave it running
#   export RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265
#   ray job submit -- python jobs/ablate_moe.py
#   ray down cluster.yaml

# ---- Fill in every <VALUE>. Put no keys here: the nodes use their roles. ----
metadata:
  region: &region <REGION>
  # It admits itself, and SSH from your address. A group that Ray makes admits SSH from anywhere.
  security_group: &security_group <SECURITY_GROUP_ID>
  settings: &settings |
    cat > ~/angiosweep.env <<'EOF'
    export AWS_DEFAULT_REGION='<REGION>'
    export ANGIOSWEEP_DATA='s3://<BUCKET>/data'
    export ANGIOSWEEP_STORE='s3://<BUCKET>/store'
    export ANGIOSWEEP_PRESET=paper
    EOF
  # The most GPU nodes that are ever paid for. Each holds one `paper` trial.
  gpu_nodes: &gpu_nodes 2
# ---- Nothing below needs a change. ----

cluster_name: angiosweep  # the head's IAM policy names it
auth_mode: token  # `ray up` copies this machine's ~/.ray/auth_token to the nodes
max_workers: *gpu_nodes
upscaling_speed: 1.0
idle_timeout_minutes: 5
docker: {}

provider:
  type: aws
  region: *region
  cache_stopped_nodes: false  # a stopped node would keep its disk, and the images on it

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: angiosweep-head}
      <<: &every_node
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        SecurityGroupIds: [*security_group]
        MetadataOptions: {HttpEndpoint: enabled, HttpTokens: required, HttpPutResponseHopLimit: 1}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: *gpu_nodes
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g5.12xlarge  # four A10G, which have bf16
      IamInstanceProfile: {Name: angiosweep-worker}
      InstanceMarketOptions: {MarketType: spot}
      <<: *every_node

# Only these leave this machine: not .venv, .git, results or any data beside them.
file_mounts:
  ~/angiosweep/platform: ./platform
  ~/angiosweep/jobs: ./jobs
  ~/angiosweep/search_spaces: ./search_spaces
  ~/angiosweep/pyproject.toml: ./pyproject.toml
  ~/angiosweep/README.md: ./README.md
rsync_exclude: [__pycache__, .venv, .git, results]
rsync_filter: []
file_mounts_sync_continuously: false
# A worker that starts days later gets the head's versions.
cluster_synced_files: [~/requirements.txt]

initialization_commands: []
setup_commands:
  - *settings
  - |
    if grep '<.*>' ~/angiosweep.env; then echo 'Fill these in, in cluster.yaml.' >&2; exit 1; fi
  - |
    cat >> ~/angiosweep.env <<'EOF'
    export PATH="$HOME/venv/bin:$PATH"
    export RAY_USAGE_STATS_ENABLED=0 HF_HUB_DISABLE_TELEMETRY=1
    export RAY_USAGE_STATS_REPORT_URL=disabled  # or Ray reports that it does not report
    EOF
  - grep -qF angiosweep.env ~/.bashrc || echo 'source ~/angiosweep.env' >> ~/.bashrc
  - >-
    /usr/bin/python3 -m venv ~/venv || { sudo apt-get update &&
    sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv &&
    /usr/bin/python3 -m venv ~/venv; }
head_setup_commands:
  - ~/venv/bin/pip install 'ray[tune,train,default]==2.61.0' boto3 -e ~/angiosweep
  - ~/venv/bin/pip freeze --exclude-editable > ~/requirements.txt
worker_setup_commands:
  - ~/venv/bin/pip install -r ~/requirements.txt -e ~/angiosweep

# A job inherits the folder and the variables of `ray start`.
head_start_ray_commands:
  - ~/venv/bin/ray stop
  - >-
    ulimit -n 65536; source ~/angiosweep.env && cd ~/angiosweep &&
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/venv/bin/ray stop
  - >-
    ulimit -n 65536; source ~/angiosweep.env && cd ~/angiosweep &&
    ray start --address="$RAY_HEAD_IP:6379"
