#!/bin/sh
# Builds the packages and archives of a release. `make dist` runs it from the root of the checkout.
#
#   VERSION  such as 1.4.0; by default from the last v* tag and the commit
#   ARCHS    the Linux architectures, which get binaries and packages
#   CLIENTS  the other systems, which get the client alone
#   FORMATS  the kinds of package
#   DIST     the directory for the results
set -eu

. packaging/version.sh
ARCHS=${ARCHS-amd64 arm64}
CLIENTS=${CLIENTS-darwin/amd64 darwin/arm64 windows/amd64 windows/arm64}
FORMATS=${FORMATS-deb rpm}
DIST=${DIST:-dist}
NFPM=${NFPM:-nfpm}
export SOURCE_DATE_EPOCH VERSION CGO_ENABLED=0

programs="sluice sluice-agent sluice-hub"
source=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
mkdir -p "$DIST" "$work/out" "$work/share/man" "$work/share/completions"

# build TAG DIR PACKAGES
build() {
	go build -trimpath -tags "nobadger,nomysql,nopgx,$1" -ldflags "-s -w -X example.com/sluice/cmd/internal/cli.version=$VERSION" -o "$2/" "$3"
}

# The programs write their own manuals and completions, in a build for this machine.
document() {
	build manual "$work/native" ./cmd/...
	for program in $programs; do
		mkdir "$work/share/man/$program"
		"$work/native/$program" manual "$work/share/man/$program"
		for shell in bash zsh fish powershell; do
			"$work/native/$program" completion "$shell" >"$work/share/completions/$program.$shell"
		done
	done
	gzip -9n "$work"/share/man/*/*.1
}

# archive NAME packs the folder of that name, so that one commit gives the same bytes.
archive() (
	cd "$work"
	find "$1" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
	case $1 in
	*_windows_*) find "$1" | LC_ALL=C sort | TZ=UTC zip -qX "out/$1.zip" -@ ;;
	*) tar --sort=name --owner=0 --group=0 --numeric-owner -I 'gzip -n' -cf "out/$1.tar.gz" "$1" ;;
	esac
)

# package PROGRAM ARCH DIR
package() (
	export PROGRAM="$1" ARCH="$2" BIN="$3" SHARE="$work/share" SOURCE="$source"
	cd "$work"
	case $PROGRAM in
	sluice) SUMMARY="Copies files into and out of sandboxes" ;;
	sluice-agent) SUMMARY="Serves a host's sandboxes to a Sluice hub" ;;
	sluice-hub) SUMMARY="Relays files between Sluice clients and agents" ;;
	esac
	export SUMMARY
	cp "$source/packaging/nfpm.yaml" nfpm.yaml
	if [ "$PROGRAM" != sluice ]; then
		cat "$source/packaging/nfpm-daemon.yaml" >>nfpm.yaml
		sed 's|/usr/local/bin/|/usr/bin/|' "$source/systemd/$PROGRAM.service" >daemon.service
		for script in postinstall preremove; do
			sed "s/@PROGRAM@/$PROGRAM/" "$source/packaging/$script.sh" >"$script.sh"
		done
	fi
	for format in $FORMATS; do
		"$NFPM" package --config nfpm.yaml --packager "$format" --target "out/${PROGRAM}_${VERSION}_$ARCH.$format" >/dev/null
	done
)

document
for arch in $ARCHS; do
	name=sluice_${VERSION}_linux_$arch
	(export GOOS=linux GOARCH="$arch" && build "" "$work/$name" ./cmd/...)
	for program in $programs; do
		package "$program" "$arch" "$work/$name"
	done
	cp -R "$work/share/." systemd deploy docs README.md "$work/$name"
	archive "$name"
done
for client in $CLIENTS; do
	name=sluice_${VERSION}_${client%/*}_${client#*/}
	(export GOOS="${client%/*}" GOARCH="${client#*/}" && build "" "$work/$name" ./cmd/sluice)
	mkdir "$work/$name/completions"
	cp "$work"/share/completions/sluice.* "$work/$name/completions"
	cp -R "$work/share/man/sluice" "$work/$name/man"
	archive "$name"
done

(cd "$work/out" && sha256sum -- * >../sums)
mv "$work/sums" "$work/out/sluice_${VERSION}_SHA256SUMS"
ls "$work/out"
mv "$work"/out/* "$DIST"
