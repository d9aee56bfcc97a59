#!/bin/sh
# SPDX-License-Identifier: MIT
# The interfaces against their records. See docs/reference/compatibility.md.
# shellcheck source=selftests/release/support/common
. "$(dirname "$0")/support/common"

needs_debug_information() {
	readelf -S "$O/libshmbell.so" | grep -q debug_info || skip 'the library is built without -g'
}

the_library_is_unchanged() {
	needs_debug_information
	"$here/support/record" library.abi >now.abi
	abidiff --harmless "$here/record/library.abi" now.abi
}

# a_change_shows SED_SCRIPT TEXT
a_change_shows() {
	sed "$1" "$here/record/library.abi" >changed.abi
	if abidiff "$here/record/library.abi" changed.abi >out; then fail 'it did not'; fi
	says out "$2"
}

# asserts RECORD COMPILER...
asserts() {
	record=$1
	shift
	sed 's/\(.*\) == \(.*\)/_Static_assert((long long)(\1) == \2LL, "\1");/' "$record" >asserts.c
	"$@" -I"$source/lib/include" -I"$source/uapi" -include "$here/support/all.h" -fsyntax-only \
		asserts.c
}

constants_and_layouts_hold() {
	asserts "$here/record/constants" "$@"
	sed 's/^sizeof(struct shmbell_ioc_join) == /&1/' "$here/record/constants" >wrong
	exits 1 asserts wrong "$@"
	says err 'sizeof(struct shmbell_ioc_join)'
}

matches_its_record() {
	"$here/support/record" "$1" >now
	diff "$here/record/$1" now ||
		fail "a line with < is a break; for one with >, run 'make record-abi'"
}

# each_header_compiles_alone COMPILER...
each_header_compiles_alone() {
	for header in "$source"/lib/include/shmbell/*.h; do
		printf '#include <shmbell/%s>\n' "${header##*/}" "${header##*/}" |
			"$@" -I"$source/lib/include" -Wall -Wextra -Wpedantic -Wshadow -Werror \
				-fsyntax-only -
	done
	# Its flexible array is an extension in C++, as throughout the kernel's headers.
	for header in "$source/uapi/linux/shmbell.h" "$here/support/all.h"; do
		echo "#include \"$header\"" | "$@" -I"$source/lib/include" -I"$source/uapi" -Wall \
			-Wextra -Wshadow -Werror -fsyntax-only -
	done
}

cpp_links_every_function() {
	{
		echo "#include \"$here/support/all.h\""
		echo 'void (*functions[])() = {'
		sed -n 's/^\t\(shmbell_.*\);$/(void (*)())\1,/p' "$source/lib/shmbell.map"
		echo '}; int main() {}'
	} >all.cpp
	g++ -std=c++17 -I"$source/lib/include" -I"$source/uapi" all.cpp "$O/libshmbell.so"
}

check the_library_is_unchanged
check a_change_shows "s/layout-offset-in-bits='192'/layout-offset-in-bits='200'/" 'offset changed'
check a_change_shows '/shmbell_barrier/s/shmbell_barrier/shmbell_fence/g' 'Removed'
check constants_and_layouts_hold gcc
check constants_and_layouts_hold gcc -m32 -idirafter /usr/include/x86_64-linux-gnu
check constants_and_layouts_hold aarch64-linux-gnu-gcc
check matches_its_record constants
check matches_its_record words
check each_header_compiles_alone gcc -std=c11 -x c
check each_header_compiles_alone clang -std=c11 -x c
check each_header_compiles_alone g++ -std=c++17 -x c++
check each_header_compiles_alone clang++ -std=c++17 -x c++
check cpp_links_every_function
finish
