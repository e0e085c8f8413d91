#!/bin/sh
# The image's entry point: gpusvm, after the cure for a mounted folder that belongs to another user.
if [ ! -w . ]; then
    echo "Warning: user $(id -u) cannot write to $PWD; add --user \"\$(id -u):\$(id -g)\" to docker run" >&2
fi
exec gpusvm "$@"
