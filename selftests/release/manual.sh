#!/bin/sh
# SPDX-License-Identifier: MIT
# The man pages, the code and links in the docs, and the how-tos as they are written.
# shellcheck source=selftests/release/support/common
. "$(dirname "$0")/support/common"

prefix=$scratch/prefix
man=$prefix/share/man

# page FILE: as plain text.
page() {
	mandoc -Tascii -Owidth=500 "$1" | sed 's/.\x08//g' >page
}

mandoc_accepts_every_page() {
	install_into "$prefix"
	mandoc -Tlint "$man"/man[1347]/*
}

every_function_has_a_page() {
	for name in $(nm -D --defined-only "$O/libshmbell.so" | sed -n 's/.* T \(.*\)@@.*/\1/p'); do
		page "$man/man3/$name.3"
		matches page "^ +[a-z].*[ *]$name\([a-z]"
		echo "$name.3"
	done | sort >wanted
	(cd "$man/man3" && ls) | diff wanted -
}

pages_refer_to_what_exists() {
	cat "$man"/man*/* | sed -n 's/^\.BR \(shmbell[a-z_]*\) (\([0-9]\)).*/man\2\/\1.\2/p' | sort -u |
		(cd "$man" && xargs ls >/dev/null)
}

every_option_variable_and_ioctl_is_described() {
	"$here/support/record" words >kept
	page "$man/man1/shmbell.1"
	grep '^shmbell ' kept | grep -vE ' (-h|--help)$' | while read -r _ command option; do
		awk -v command="$command" '/^   [a-z]/ { ours = ($0 ",") ~ " " command "," } ours' \
			page >"$command"
		matches "$command" "^ {7}(-.*, )?$option(\$|[ ,])"
	done
	page "$man/man7/shmbell.7"
	grep ^SHMBELL_ kept | while read -r name; do matches page "$name\b"; done
	page "$man/man4/shmbell.4"
	{
		sed -n 's/^module //p' kept
		grep -oE 'SHMBELL_(IOC|CMD)_[A-Z_]+' "$source/uapi/linux/shmbell.h" | grep -v _TYPE
	} | while read -r name; do matches page "$name\b"; done
}

# extract PAGE: its C blocks, as files with the name in their first line, or else a number.
extract() {
	awk '/^```$/ { file = "" } file == "?" { file = /^\/\* [a-z]+\.c \*\/$/ ? $2 : NR ".c" }
		file { print >file } /^```c$/ { file = "?" }' "$1"
}

the_code_compiles() {
	use "$prefix"
	extract "$source/$1"
	harness=$("$source/tools/vm/fetch" source)
	for file in *.c; do
		set -- -Wall -Wextra -Wno-unused-parameter -Werror -I"$prefix/include" \
			-I"$source/selftests/lib" -isystem "$harness" "$file"
		if grep -q '^int main' "$file" && ! grep -q firmware.h "$file"; then
			gcc "$@" -L"$prefix/lib" -lshmbell
		elif grep -q suite.h "$file"; then
			gcc "$@" -D_GNU_SOURCE -c
		else
			gcc "$@" -c
		fi
	done
}

# follow GUIDE: type its commands. A network of their own keeps their names and ports from others.
follow() {
	use "$prefix"
	"$source/selftests/netns/enter" true 2>err || skip "$(cat err)"
	extract "$source/docs/guide/$1"
	blocks sh "$source/docs/guide/$1" >typed
	exits 0 env OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
		OMPI_MCA_rmaps_base_oversubscribe=1 "$source/selftests/netns/enter" sh -e typed
}

the_server_answers_every_client() {
	follow server.md
	equal "$(sort -k 2n out)" "$(seq -f 'CLIENT %g' 100)"
	lacks err .
}

the_server_answers_clients_that_pipeline() {
	use "$prefix"
	"$source/selftests/netns/enter" true 2>err || skip "$(cat err)"
	extract "$source/docs/guide/server.md"
	for file in server.c "$here/support/pipeliner.c"; do
		gcc -O2 -I"$prefix/include" "$file" -L"$prefix/lib" -lshmbell -o "$(basename "$file" .c)"
	done
	# shellcheck disable=SC2016 # for that shell
	exits 0 "$source/selftests/netns/enter" sh -c './server & trap "kill $!" EXIT; ./pipeliner'
	lacks err .
}

a_worker_is_restarted_or_done_without() {
	follow restart.md
	equal "$(grep steps out | sort)" \
		"$(printf 'rank %d, generation %d, has done 10 steps\n' 0 1 1 2 2 1)"
	equal "$(grep ends out | sort)" "$(printf 'rank %d ends as %d of 2\n' 0 0 2 1)"
	says out 'the job lost a rank'
	says err 'was killed by SIGKILL; starting it again'
}

# The matrix of min(i, j) has the eigenvalue 1 / (4 sin^2(pi / (4 N + 2))).
both_launchers_find_the_eigenvalue() {
	follow mpi.md
	equal "$(cat out)" "$(printf 'a grid of %d by 2 makes it 25431.802\n' 3 1)"
}

the_readme_shows_hello() {
	equal "$(blocks c "$source/README.md")" "$(sed 1,2d "$source/tools/examples/hello.c")"
}

links_lead_somewhere() {
	for file in "$source/README.md" "$source/CHANGELOG.md" "$source"/docs/*/*.md; do
		grep -oE '\]\([^):]+\)' "$file" | sed 's/^..//; s/.$//' |
			while IFS='#' read -r path anchor; do
				target=${path:+${file%/*}/$path}
				[ -e "${target:=$file}" ] || fail "$file: no $path"
				[ -z "$anchor" ] || sed -n 's/^##* //p' "$target" | tr 'A-Z ' 'a-z-' |
					tr -cd 'a-z0-9_\n-' | grep -qxF -e "$anchor" ||
					fail "$file: no $path#$anchor"
			done
	done
}

the_readme_links_every_page() {
	(cd "$source" && find docs -name '*.md') | while read -r file; do
		case $file in
		docs/guide/* | docs/reference/* | docs/internals/*) ;;
		*) fail "$file is in none of the manual's folders" ;;
		esac
		says "$source/README.md" "($file)"
	done
}

the_map_has_every_folder() {
	(cd "$source" && find lib tools -mindepth 1 -maxdepth 2 -type d) |
		grep -vE '^(lib/include|lib/python|tools/[a-z]+)/' | while read -r folder; do
		says "$source/docs/internals/architecture.md" "\`$folder/\`"
	done
}

check mandoc_accepts_every_page
check every_function_has_a_page
check pages_refer_to_what_exists
check every_option_variable_and_ioctl_is_described
for with_code in $(cd "$source" && grep -lx '```c' README.md docs/*/*.md); do
	check the_code_compiles "$with_code"
done
check the_server_answers_every_client
check the_server_answers_clients_that_pipeline
check a_worker_is_restarted_or_done_without
check both_launchers_find_the_eigenvalue
check the_readme_shows_hello
check links_lead_somewhere
check the_readme_links_every_page
check the_map_has_every_folder
finish
