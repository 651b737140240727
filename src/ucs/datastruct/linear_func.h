/*
 * linear_func.h - a cost that grows in a straight line.
 */
#ifndef UCS_LINEAR_FUNC_H
#define UCS_LINEAR_FUNC_H

/** The function c + m * x. */
typedef struct {
    double c; /**< The fixed part. */
    double m; /**< The part per unit of x. */
} ucs_linear_func_t;

#endif
