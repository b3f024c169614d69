#!/usr/bin/env bash
# Runs the live tests in QEMU on Debian's kernels. Arguments are kernel series; RUN narrows the tests.
# Needs Debian 12 with qemu-system-x86, busybox-static and cpio. Emulation is right for
# behaviour and useless for timing.
set -euo pipefail
cd "$(dirname "$0")/../.."
series=("${@:-}")
[ -n "${series[0]}" ] || series=(5.10 6.1 6.12)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Unpacks the newest cloud kernel of a series, once.
fetch_kernel() {
	local into=$CACHE/kernels/$1 apt=$work/apt mirror package
	[ ! -d "$into" ] || return 0
	rm -rf "$apt" && mkdir -p "$apt"/{lists,cache/archives}/partial "$CACHE/kernels"
	local options=(-o APT::Sandbox::User=root -o "Dir::State::lists=$apt/lists" -o "Dir::Cache=$apt/cache")
	if [ "$1" = 5.10 ]; then # Debian 11's, from the mirror that the system uses
		mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | sed -n 1p)
		echo "deb $mirror bullseye main" >"$apt/sources.list"
		options+=(-o "Dir::Etc::sourcelist=$apt/sources.list" -o Dir::Etc::sourceparts=-)
	fi
	apt-get "${options[@]}" -qq update
	package=$(apt-cache "${options[@]}" search --names-only "^linux-image-${1/./\\.}\..*-cloud-amd64-unsigned$" |
		cut -d' ' -f1 | sort -V | tail -n 1)
	(cd "$apt" && apt-get "${options[@]}" -qq download "${package:?Debian has no kernel of series $1}" && dpkg-deb -x ./*.deb kernel)
	mv "$apt/kernel" "$into"
}

# Copies a program into the guest, with the libraries that it loads.
add_program() {
	install -D "$1" "$work/root$2"
	{ ldd "$1" 2>/dev/null || true; } | { grep -o '/[^ ]*' || true; } | while read -r library; do
		install -D "$library" "$work/root$library"
	done
}

go test -c -tags guest -ldflags=-s -o "$work/live.test" ./testbed/live
add_program "$work/live.test" /repo/testbed/live/live.test
for program in otelcol-gpusec gpusecctl testbed/{demo,runc,workload,libcuda.so.1}; do add_program "bin/$program" "/repo/bin/$program"; done
add_program "$(command -v busybox)" /usr/bin/busybox
add_program /bin/true /bin/true
add_program /bin/dash /bin/sh
cp -r deploy "$work/root/repo/"
install testbed/vm/init "$work/root/init"

failed=0
for one in "${series[@]}"; do
	fetch_kernel "$one"
	rm -rf "$work/root/modules" && mkdir "$work/root/modules"
	find "$CACHE/kernels/$one" \( -name 'veth.ko*' -o -name 'overlay.ko*' \) -exec cp {} "$work/root/modules" \;
	find "$work/root/modules" -name '*.xz' -exec busybox unxz {} \;
	echo "${RUN:-.}" >"$work/root/tests"
	(cd "$work/root" && find . | cpio --quiet -o -H newc) >"$work/initrd"
	# With a thread per CPU, QEMU 7.2 can keep running a breakpoint that the kernel has patched away,
	# which hangs the guest when a tracepoint is switched on.
	timeout --foreground 1500 qemu-system-x86_64 -accel tcg,thread=single -cpu max -smp 2 -m 3G -nographic -no-reboot -nic none \
		-kernel "$CACHE/kernels/$one"/boot/vmlinuz-* -initrd "$work/initrd" \
		-append 'console=ttyS0 quiet panic=-1 softlockup_panic=1' </dev/null | sed -un 's/\r//; /^=== /d; /^Guest kernel/,$p' | tee "$work/console"
	grep -qx 'Guest exit status: 0' "$work/console" || failed=1
done
exit $failed
