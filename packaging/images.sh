#!/bin/sh
# Builds the container images of hub and agent. `make images` runs it from the root of the checkout.
#
#   VERSION  such as 1.4.0; by default from the last v* tag and the commit
#   ARCHS    the architectures that each image has
#   DIST     where the images go
set -eu

. packaging/version.sh
ARCHS=${ARCHS:-amd64 arm64}
DIST=${DIST:-dist}
MKIMAGE=${MKIMAGE:-mkimage}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$DIST"

for arch in $ARCHS; do
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -tags nobadger,nomysql,nopgx \
		-ldflags "-s -w -X example.com/sluice/cmd/internal/cli.version=$VERSION" \
		-o "$work/$arch/" ./cmd/sluice-hub ./cmd/sluice-agent
done

# image PROGRAM USER
image() {
	program=$1
	user=$2
	output=$DIST/${program}_$VERSION.oci.tar
	set --
	for arch in $ARCHS; do
		set -- "$@" "$arch=$work/$arch/$program"
	done
	"$MKIMAGE" -program "$program" -version "$VERSION" -user "$user" -created "$SOURCE_DATE_EPOCH" -output "$output" "$@"
	echo "$output"
}

image sluice-hub 65532:65532
# A container's process gets its added capabilities only if it is root.
image sluice-agent 0:0
