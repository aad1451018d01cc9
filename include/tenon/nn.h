/* Neural networks: modules, the built-in layers, and their initializers. */
#ifndef TENON_NN_H
#define TENON_NN_H

#include <tenon/init.h>
#include <tenon/layers.h>
#include <tenon/module.h>

#endif
