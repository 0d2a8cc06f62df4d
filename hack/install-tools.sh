#!/usr/bin/env bash
# Installs the pinned test servers and tools into .tools/env, from conda-forge, and then promtool.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(
	etcd=3.4.16
	kubernetes-server=1.34.3
	kustomize=5.8.1
	moto=5.1.22 flask flask-cors
	golangci-lint=2.12.2
)

installer=$(command -v micromamba || command -v mamba || command -v conda) || {
	echo "The test servers come from conda-forge. Install micromamba (or mamba, or conda) and run this again." >&2
	echo "Without them, 'go test ./...' still runs every test that needs only Go." >&2
	exit 1
}

stamp=.tools/env/ccmkit-packages
if [[ ! -f $stamp || $(<"$stamp") != "${packages[*]}" ]]; then
	rm -rf .tools/env
	"$installer" create --yes --quiet --prefix "$PWD/.tools/env" --override-channels --channel conda-forge "${packages[@]}"
	echo "${packages[*]}" >"$stamp"
fi

hack/install-promtool.sh "$PWD/.tools/env/bin"
