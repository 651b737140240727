# shellcheck shell=sh
# Unsets what activate.sh set. The eval splits the list in zsh too.
eval "unset WEFT_CONDA_SET ${WEFT_CONDA_SET-}"
