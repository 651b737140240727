# shellcheck shell=sh
# Has the MPIs choose UCX, so that a job needs no weft-run. The user's own values stay.
# This is a script because conda's env_vars.d would put the names in capitals.
for weft_setting in OMPI_MCA_pml=ucx OMPI_MCA_osc=ucx,sm OMPI_MCA_opal_common_ucx_tls=any \
    OMPI_MCA_opal_common_ucx_devices=any MPIR_CVAR_CH4_NETMOD=ucx; do
    if ! printenv "${weft_setting%=*}" >/dev/null; then
        export "${weft_setting?}" WEFT_CONDA_SET="${WEFT_CONDA_SET-} ${weft_setting%=*}"
    fi
done
unset weft_setting
