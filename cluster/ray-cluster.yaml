# A Ray cluster on machines of your own, for `ray up cluster/ray-cluster.yaml`. Put in your addresses and user.
# Each machine needs istd installed in ~/istd/.venv, and its S3 credentials, if any, in ~/.aws.
# Make the token first, with `ray get-auth-token --generate`.
cluster_name: istd

provider:
  type: local
  head_ip: host0
  worker_ips: [host1]

auth:
  ssh_user: istd

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

setup_commands:
  - chmod 600 ~/.ray/auth_token
  - grep -q istd/.venv ~/.bashrc || echo 'source ~/istd/.venv/bin/activate' >>~/.bashrc

# The dashboard, which takes jobs, stays on the head's loopback; `ray dashboard` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token RAY_USAGE_STATS_REPORT_URL= ray start --head --port 6379 --disable-usage-stats
    --autoscaling-config ~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address "$RAY_HEAD_IP:6379"
