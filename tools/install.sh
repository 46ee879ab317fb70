#!/bin/sh
# Installs redis-server, rclone or chromium, if it is missing, from the system's packages or conda-forge.
set -eu
program=$1
package=${program%-server}
PATH=".tools/rclone/bin:$PATH:.tools/redis/bin"
has() { command -v "$1" >/dev/null; }
is_installed() {
    # `serve s3` needs rclone 1.65, and Debian and Ubuntu package 1.60.
    has "$program" && { [ "$program" != rclone ] || rclone serve s3 --help 2>&1 | grep -q -e --auth-key; }
}

is_installed && exit 0
echo "Installing $program"
conda=$(command -v micromamba || command -v mamba || command -v conda || true)
if [ "$program" != chromium ] && [ -n "$conda" ] &&
    "$conda" create --quiet --yes --prefix "$PWD/.tools/$package" --override-channels --channel conda-forge "$program" >/dev/null; then
    exit 0
fi
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
if has apt-get; then
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$program" >/dev/null
elif has dnf; then
    $sudo dnf install -y -q "$package"
elif has brew; then
    brew install "$package"
else
    echo "No package manager was found: install $program, and run this again." >&2
    exit 1
fi
if [ "$program" = rclone ] && ! is_installed; then
    echo "The system's rclone has no 'serve s3': install micromamba or rclone 1.65 or later, and run this again." >&2
    exit 1
fi
