# A Ray cluster on AWS for tcup: a CPU head, and spot GPU workers that come and go with the sweep.
# docs/cluster.md has the steps. Run `ray up` from the root of this repository.
cluster_name: tcup
max_workers: 8
upscaling_speed: 8.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No stage runs here. The head holds the driver and one Ray Train controller for each running stage or pack.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: resolve:ssm:/aws/service/canonical/ubuntu/server/22.04/stable/current/amd64/hvm/ebs-gp2/ami-id
      # aws-stack.yaml makes the two instance profiles and the group. Put its SecurityGroupId here.
      # Given a group's name instead, Ray makes one that is open to SSH from anywhere if it finds none.
      SecurityGroupIds: &groups [sg-00000000000000000]
      IamInstanceProfile: {Name: tcup-head}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    # With `resources.gpus: auto`, each card takes a pack of RL trials or several supervised stages.
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      InstanceMarketOptions: {MarketType: spot}
      SecurityGroupIds: *groups
      IamInstanceProfile: {Name: tcup-worker}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: *disk

file_mounts:
  ~/tcup: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

# Every node must have the same Python, down to the last digit, and the same Ray.
setup_commands:
  - test -x ~/.local/bin/uv || curl -LsSf https://astral.sh/uv/install.sh | sh
  - test -d ~/venv || ~/.local/bin/uv venv --python 3.11.9 ~/venv
  - cd ~/tcup && ~/.local/bin/uv pip install --python ~/venv/bin/python --reinstall-package tcup -c constraints.txt ".[cluster]"
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
head_setup_commands: []

# The dashboard, which runs any job that it is sent, listens on loopback: `ray dashboard` tunnels to it.
# `ray job stop` kills a job after 3 seconds by default, and a sweep takes 10 to stop at a checkpoint.
# RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO hides the cards from a stage that asked for none.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=60 RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=1
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=1
    ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
