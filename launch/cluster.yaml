# A Ray cluster of machines that you can reach over SSH, each with robotctl[ray] installed in ~/robotctl/.venv.
#   ray up launch/cluster.yaml
#   ray exec launch/cluster.yaml '~/robotctl/.venv/bin/robotctl collect --ray auto --hours 8 --out s3://BUCKET/play'
#   ray down launch/cluster.yaml
# Whoever can reach Ray's ports and has its token can run code on every node, so keep them on a private network.
cluster_name: robotctl

provider:
  type: local
  head_ip: HEAD_HOST
  worker_ips: [FIRST_WORKER_HOST, SECOND_WORKER_HOST]

auth:
  ssh_user: USER

# As many as worker_ips.
min_workers: 2
max_workers: 2

# Make the token first, with `RAY_AUTH_MODE=token ray get-auth-token --generate`.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

setup_commands:
  - grep -q robotctl/.venv ~/.bashrc || echo 'export PATH=~/robotctl/.venv/bin:$PATH RAY_AUTH_MODE=token' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --include-dashboard=false --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
