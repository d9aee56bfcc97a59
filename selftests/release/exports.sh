#!/bin/sh
# SPDX-License-Identifier: MIT
# The libraries export what the headers declare and nothing else, and need only libc and libmnl.
set -u
export LC_ALL=C

lib=$(realpath "$(dirname "$0")/../../lib")
shared=${O:?set O to the build folder}/libshmbell.so
count=0 failed=0

# same NAME FOUND WANTED
same() {
	count=$((count + 1))
	if [ -n "$2" ] && [ "$2" = "$3" ]; then
		echo "ok $count $1"
	else
		echo "not ok $count $1"
		printf '%s\n' "$2" | grep -vxF "$3" | sed 's/^/# unwanted: /'
		printf '%s\n' "$3" | grep -vxF "$2" | sed 's/^/# missing: /'
		failed=1
	fi
}

declared=$(cat "$lib"/include/shmbell/*.h | tr '\n' ' ' |
	grep -oE 'SHMBELL_API [a-z][^(;]*\(' | sed 's/.*[ *]\(.*\)($/\1/' | sort)
exported=$(nm -D --defined-only "$shared" | awk '$2 != "A" { print $3 }' | sort)

echo 1..5
same the_version_script_lists_what_the_headers_declare \
	"$(sed -n 's/^\t\([a-z_0-9]*\);$/\1/p' "$lib/shmbell.map" | sort)" "$declared"
same the_shared_library_exports_that_with_versions \
	"$(echo "$exported" | sed 's/@@SHMBELL_[0-9.]*$/ versioned/' | sort)" \
	"$(echo "$declared" | sed 's/$/ versioned/' | sort)"
same the_static_library_has_no_other_global_symbol \
	"$(nm -g --defined-only "$O/libshmbell.a" | awk 'NF == 3 { print $3 }' | sort)" "$declared"
same only_libmnl_and_the_c_library_are_linked \
	"$(readelf -d "$shared" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' | grep -v '^ld-linux' | xargs)" \
	'libmnl.so.0 libc.so.6'
# smem: tries its library in a child, and ucx: takes out the handlers that UCX installs.
same nothing_else_prints_exits_or_catches_signals \
	"$(cd "$O/lib" && for source in $(cd "$lib" && printf '%s\n' */*.c */*/*.c | grep -v ^python/); do
		nm -Au "${source%.c}.o"
	done | sed 's/: .* / /' |
		grep -E ' (v?[fd]?printf|f?puts|perror|_?exit|abort|__assert_fail|sigaction|signal)$' |
		sort)" "$(printf 'transport/%s\n' 'smem/trial.o _exit' 'smem/trial.o sigaction' \
		'ucx/library.o sigaction')"
exit $failed
