#!/usr/bin/env bash
# Puts a promtool into the given folder. conda-forge's prometheus package has none,
# so it is the one on PATH, or else the one in Debian's package. It needs no root.
set -euo pipefail

target=$1/promtool
if [[ -x $target ]]; then
	exit 0
fi
if found=$(command -v promtool); then
	ln -sf "$(realpath "$found")" "$target"
	exit 0
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The arguments are options for apt-get. Up to Debian 12, promtool is part of the
# package prometheus.
unpack() {
	local package
	for package in promtool prometheus; do
		(cd "$work" && apt-get "$@" download "$package" && dpkg-deb --extract "$package"_*.deb unpacked) || continue
		"$work/unpacked/usr/bin/promtool" --version && return 0
	done
	return 1
}

# The machine's package lists may be missing or old, and only root can renew those.
unpack_with_own_lists() {
	local own=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache")
	mkdir -p "$work/lists/partial" "$work/cache"
	apt-get "${own[@]}" update || true # The source that failed may not be the one that matters.
	unpack "${own[@]}"
}

if ! { unpack || unpack_with_own_lists; } >"$work/log" 2>&1; then
	tail -n 3 "$work/log" >&2
	echo "The tests of the alert rules need promtool, which is not on PATH, and apt-get could not fetch it." >&2
	echo "Install Prometheus, which includes it ('brew install prometheus', your system's package, or a release" >&2
	echo "from https://prometheus.io/download/), and run this again. All other tools are installed." >&2
	exit 1
fi
install -m 755 "$work/unpacked/usr/bin/promtool" "$target"
