#!/usr/bin/env bash
# Run a Ray head for this machine alone: loopback only, token authentication, no calls out.
# It stays in the foreground; Ctrl-C ends it. Further arguments go to `ray start`.
set -euo pipefail
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_AUTH_MODE=token
ray get-auth-token --generate >/dev/null
exec python -m istd.runtime ray start --head --block --node-ip-address 127.0.0.1 "$@"
