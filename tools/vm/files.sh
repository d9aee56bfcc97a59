# SPDX-License-Identifier: MIT
# shellcheck shell=sh disable=SC2154 # tools/vm/run sets the variables
# Part of tools/vm/run: the guest's files, gathered in $tree.

# Print the absolute path of program $1. `command -v` would stop at the shell's built-ins.
locate() (
	set -f
	case $1 in
	*/*) [ -f "$1" ] && [ -x "$1" ] && realpath -s -- "$1" ;;
	*)
		IFS=:
		for folder in $PATH; do
			locate "${folder:-.}/$1" && return
		done
		return 1
		;;
	esac
)

copy() {
	[ -e "$tree$1" ] || { mkdir -p "$tree${1%/*}" && cp -L --preserve=mode "$1" "$tree$1"; } ||
		die "cannot copy $1 for the guest"
}

add_native_libraries() {
	ldd "$1" 2>/dev/null | sed -n 's/^\t\(.* => \)\?\(.*\/.*\) (0x[0-9a-f]*)$/\2/p' |
		while IFS= read -r library; do
			case $library in /*) ;; *) library=$PWD/$library ;; esac
			copy "$library"
			# The C library opens this one by itself, to end threads.
			unwinder=${library%/libc.so.6}/libgcc_s.so.1
			[ ! -f "$unwinder" ] || copy "$unwinder"
		done
}

# The values of one kind of entry in the dynamic section of $2.
dynamic() {
	LC_ALL=C readelf -dW "$2" | sed -n "s/.*($1).*\[\(.*\)\]\$/\1/p"
}

# ldd cannot run here. What the cross compiler or the cache supplies goes where the loader looks.
add_cross_libraries() (
	set -f
	own=$(dynamic 'R.*PATH' "$1" | sed "s|\$ORIGIN|${1%/*}|g"):${LD_LIBRARY_PATH-}
	IFS=:
	for name in $(dynamic NEEDED "$1" | tr '\n' :); do
		for folder in $own; do
			[ -f "$folder/$name" ] || continue
			[ -e "$tree$folder/$name" ] || add "$folder/$name" || exit
			continue 2
		done
		add_cross_library "$name" || die "$1 needs $name, which is missing for $arch"
		[ "$name" != libc.so.6 ] || add_cross_library libgcc_s.so.1 || :
	done
)

add_cross_library() {
	[ ! -e "$tree/lib/$1" ] || return 0
	case $1 in
	libmnl.so.* | libjansson.so.*) library=$("$here/fetch" "${1%%.*}" "$arch")/$1 ;;
	*) library=$("${cross}gcc" -print-file-name="$1") ;;
	esac
	mkdir -p "$tree/lib"
	[ -f "$library" ] && cp -L "$library" "$tree/lib/$1" && add_cross_libraries "$library"
}

add_libraries() {
	if [ -n "$cross" ]; then add_cross_libraries "$1"; else add_native_libraries "$1"; fi
}

# Whether $1 is an ELF file for another machine than the guest. 183 is EM_AARCH64.
foreign() {
	[ "$(head -c 4 "$1" | tr -d '\0\177')" = ELF ] || return
	machine=$(od -An -j 18 -N 2 -t u2 "$1")
	if [ "$arch" = arm64 ]; then [ "$machine" -ne 183 ]; else [ "$machine" -eq 183 ]; fi
}

# The host's own tools, such as sh, cannot run there, but busybox may have one of that name.
add_stand_in() {
	busybox --list | grep -qxF -- "${1##*/}" || die "$1 is not built for $arch"
	mkdir -p "$tree${1%/*}"
	ln -sf /bin/busybox "$tree$1"
}

add_interpreter() {
	head -n 1 "$1" | cut -c 3- | {
		read -r interpreter argument _ || :
		[ ! -f "$interpreter" ] || add "$interpreter"
		if [ "${interpreter##*/}" = env ] && interpreter=$(locate "$argument"); then
			add "$interpreter"
		fi
	}
}

# Put $1 in the guest at the same path, with what it needs to run.
add() (
	[ -e "$1" ] || die "cannot add '$1': no such file"
	path=$(realpath -s -- "$1") real=$(realpath -- "$1")
	if [ -d "$path" ]; then
		mkdir -p "$tree$path"
		for entry in "$path"/* "$path"/.[!.]*; do
			[ ! -e "$entry" ] || add "$entry" || exit
		done
		return
	fi
	if foreign "$real"; then
		add_stand_in "$path"
		return
	fi
	copy "$real"
	if [ ! -e "$tree$path" ]; then
		mkdir -p "$tree${path%/*}"
		ln -sr "$tree$real" "$tree$path"
	fi
	case $(head -c 4 "$real" | tr -d '\0') in
	'#!'*) add_interpreter "$real" ;;
	?ELF) add_libraries "$real" ;;
	esac
)

build_tree() {
	if [ -n "$cross" ]; then
		busybox=$("$here/fetch" busybox "$arch") || exit 125
	else
		busybox=$(locate busybox)
		add_native_libraries "$busybox"
		[ ! -f /etc/ld.so.cache ] || copy /etc/ld.so.cache
	fi
	cp --remove-destination "$busybox" "$tree/bin/busybox"
	cp "$here/init" "$tree/init"
	cp "$here/shmbell-modules" "$tree/.vm"
	printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/sh >"$tree/etc/passwd"
	printf '%s\n' root:x:0: nogroup:x:65534: nobody:x:65534: >"$tree/etc/group"
	echo "$timeout" >"$tree/.vm/timeout"
	mkdir -p "$tree$PWD"
	chmod 1777 "$tree/tmp"
}
