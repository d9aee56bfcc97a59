# SPDX-License-Identifier: MIT
# shellcheck shell=sh disable=SC2154 # tools/vm/run sets the variables
# Part of tools/vm/run: the kernel modules that the guest loads.

# A make that runs us may be building something else: another compiler, another machine.
guest_make() {
	env -u MAKEFLAGS -u MFLAGS -u ARCH -u CROSS_COMPILE -u CC \
		make ${cross:+ARCH="$arch" CROSS_COMPILE="$cross"} "$@"
}

build_module() (
	kdir=$(fetch_kernel headers) && cd "$here/../.." && mkdir -p "${O:=build}/kmod" || exit
	# Runs that start together build one after the other.
	exec 9>"$O/kmod/lock"
	flock 9
	guest_make -j"$(nproc)" O="$O" KDIR="$kdir" MODULE_OUT="$tree/.vm" module
)

# Build source file $1 as the module $2. It may include what lies beside it.
build_source_module() (
	kdir=$(fetch_kernel headers) && folder=$(mktemp -d -p "$work") || exit
	name=$(basename "$1" .c)
	ln -s "$(dirname "$(realpath -- "$1")")" "$folder/beside"
	cp -- "$1" "$folder" || exit
	# shellcheck disable=SC2016 # for make
	printf 'obj-m := %s.o\nccflags-y := -Werror -I$(src)/beside\n' "$name" >"$folder/Kbuild"
	guest_make -s -C "$kdir" M="$folder" CONFIG_DEBUG_INFO_BTF_MODULES= modules &&
		cp "$folder/$name.ko" "$2"
)

# Unpack Debian's module $1 as $2, or make no file if it is built in. Names mix - and _.
copy_debian_module() {
	case $1 in '' | *[!A-Za-z0-9_-]*) die "no module '$1': give a name, a .ko or a .c file" ;; esac
	folder=$(fetch_kernel modules) || exit 125
	pattern=$(echo "$1" | sed 's/[-_]/[-_]/g')
	! grep -q "/$pattern\.ko\$" "$folder/modules.builtin" || return 0
	file=$(find "$folder" -name "$pattern.ko*")
	[ -n "$file" ] || die "Debian's $kernel kernel has no module '$1'"
	xz -dcf "$file" >"$2"
}

# Have the guest load $1 before shmbell.ko, and before that the modules that it depends on.
add_module() (
	name=$(basename -- "$1" | sed 's/\.\(c\|ko\)$//; y/-/_/')
	module=$tree/.vm/modules/$name.ko
	[ ! -e "$module" ] || return 0
	mkdir -p "${module%/*}"
	case $1 in
	*.c | *.ko) [ -f "$1" ] || die "cannot load '$1': no such file" ;;
	esac
	case $1 in
	*.c) quietly "$1 did not build" build_source_module "$1" "$module" ;;
	*.ko) cp -- "$1" "$module" ;;
	*) copy_debian_module "$1" "$module" ;;
	esac
	[ -e "$module" ] || return 0
	for other in $(readelf -p .modinfo "$module" | sed -n 's/.*\]  depends=//p' | tr , ' '); do
		add_module "$other" || exit
	done
	echo "$name" >>"${module%/*}/order"
)
