/* Trains a convolutional network on Fashion-MNIST, saves it, reloads it, and draws what it sees.
 *
 *     fashion_mnist [--device NAME] [--steps COUNT] [data folder [output folder]]
 *
 * With --steps it only prints the losses of that many steps.
 */
#include "display.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <tenon/tenon.h>
#include <unistd.h>

enum { EPOCHS = 4, BATCH_SIZE = 64 };
static const double first_rate = 2e-3;

static tn_tensor *read_idx(const char *folder, const char *part, const char *kind) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%s-ubyte", folder, part, kind);
    if (access(path, F_OK) != 0)
        snprintf(path, sizeof path, "%s/%s-%s-ubyte.gz", folder, part, kind);
    return tn_load_idx(path);
}

static void read_part(const char *folder, const char *part, tn_tensor **images,
                      tn_tensor **labels) {
    *images = tn_to(read_idx(folder, part, "images-idx3"), tn_current_device());
    *labels = tn_to(tn_astype(read_idx(folder, part, "labels-idx1"), TN_I64), tn_current_device());
    long long count = tn_size(*images, 0), label_count = tn_size(*labels, 0);
    if (count == 0 || count != label_count)
        tn_fail(TN_ERROR_FILE_FORMAT, "data", "%s/%s-*: there are %lld images and %lld labels",
                folder, part, count, label_count);
}

/* Pixels from 0 to 255, as one channel of floats from 0 to 1. */
static tn_tensor *to_input(tn_tensor *images) {
    return tn_unsqueeze(tn_divide(tn_astype(images, TN_F32), tn_scalar(255, TN_F32)), 1);
}

static tn_module *new_network(void) {
    const tn_nn_conv_options *padded = TN_NN_CONV(.padding = {1, 1});
    /* clang-format off */
    return tn_nn_sequential(TN_MODULES(
        tn_nn_conv2d(1, 32, TN_INTS(3), padded),  tn_nn_relu(), tn_nn_max_pool2d(TN_INTS(2), NULL),
        tn_nn_conv2d(32, 64, TN_INTS(3), padded), tn_nn_relu(), tn_nn_max_pool2d(TN_INTS(2), NULL),
        tn_nn_flatten(1, -1),
        tn_nn_linear(64 * 7 * 7, 128, NULL), tn_nn_relu(),
        tn_nn_linear(128, CLASSES, NULL)));
    /* clang-format on */
}

typedef struct {
    tn_module *net;
    tn_optimizer *optimizer;
} learner;

static tn_tensor *learn(tn_tensor *const *batch, void *context) {
    const learner *self = context;
    tn_optimizer_zero_grad(self->optimizer);
    tn_tensor *loss = tn_cross_entropy(tn_forward(self->net, to_input(batch[0])), batch[1], NULL);
    tn_backward(loss);
    tn_optimizer_step(self->optimizer);
    return loss;
}

static void train(tn_module *net, tn_tensor *images, tn_tensor *labels, long steps) {
    learner self = {net, tn_adamw(tn_parameters(net), NULL)};
    tn_function *step = tn_compile(tn_function_of(learn, &self));
    tn_loader *loader = tn_loader_new(TN_TENSORS(images, labels),
                                      TN_LOADER(.batch_size = BATCH_SIZE, .shuffle = true));
    progress shown = progress_start(EPOCHS, tn_loader_length(loader));
    tn_tensor *batch[2];
    for (int epoch = 0; epoch < EPOCHS; epoch++)
        while (!tn_pending_error() && tn_loader_next(loader, batch)) {
            tn_optimizer_set_lr(self.optimizer, first_rate * (1 - progress_share(&shown)));
            tn_tensor *loss = tn_claim(tn_invoke(step, (tn_tensors){batch, 2}));
            double value = tn_item(loss);
            tn_release(loss);
            if (!steps)
                progress_step(&shown, value, tn_size(batch[0], 0));
            else if (printf("%.6f\n", value) < 0 || ++shown.steps == steps)
                return;
        }
}

static tn_tensor *likeliest_classes(tn_module *net, tn_tensor *images) {
    tn_scope_begin();
    tn_no_grad();
    return tn_scope_end_with(tn_argmax(tn_forward(net, to_input(images)), TN_AXES(1), false));
}

static tn_tensor *predict(tn_module *net, tn_tensor *images) {
    tn_tensor *classes = tn_empty(TN_SHAPE(tn_size(images, 0)), TN_I64), *batch[2];
    tn_loader *loader = tn_loader_new(TN_TENSORS(images, classes), TN_LOADER(.batch_size = 250));
    while (tn_loader_next(loader, batch)) /* unshuffled batches are views, so they can be filled */
        tn_copy_from(batch[1], likeliest_classes(net, batch[0]));
    return classes;
}

static void run(const char *data, const char *output, long steps) {
    mkdir(output, 0777);
    if (access(output, W_OK) != 0) /* better to know before the training than after */
        tn_fail(TN_ERROR_IO, "output folder", "%s: %s", output, strerror(errno));
    tn_tensor *images, *labels, *test_images, *truth;
    read_part(data, "train", &images, &labels);
    read_part(data, "t10k", &test_images, &truth);
    char weights[PATH_MAX], picture[PATH_MAX];
    snprintf(weights, sizeof weights, "%s/fashion_mnist.safetensors", output);
    snprintf(picture, sizeof picture, "%s/predictions.png", output);

    tn_manual_seed(1);
    tn_module *net = new_network();
    train(net, images, labels, steps);
    if (steps || tn_save(weights, tn_state_dict(net)))
        return;
    printf("saved the weights to %s\n", weights);

    tn_module *reloaded = new_network();
    tn_load_state_dict(reloaded, tn_load(weights));
    tn_eval(reloaded);
    tn_tensor *predicted = predict(reloaded, test_images);
    double accuracy = tn_item(tn_mean(tn_equal(predicted, truth), TN_ALL_AXES, false));
    tn_use_device(TN_CPU);
    if (tn_save_png(picture, draw_predictions(test_images, predicted, truth)))
        return;
    printf("reloaded them, and drew some predictions in %s\n", picture);
    printf("test accuracy: %.4f\n", accuracy);
}

/* Takes the options off the front of the arguments. */
static char **read_options(char **arguments, long *steps) {
    for (; *arguments && strncmp(*arguments, "--", 2) == 0; arguments += 2) {
        tn_device device;
        char *end = NULL;
        if (arguments[1] && strcmp(*arguments, "--device") == 0) {
            if (tn_device_named(arguments[1], &device) || tn_use_device(device))
                return NULL;
        } else if (!arguments[1] || strcmp(*arguments, "--steps") != 0 ||
                   (*steps = strtol(arguments[1], &end, 10)) < 1 || *end) {
            tn_fail(TN_ERROR_BAD_ARGUMENT, "usage",
                    "[--device NAME] [--steps COUNT] [data folder [output folder]]");
            return NULL;
        }
    }
    return arguments;
}

int main(int argc, char **argv) {
    tn_scope_begin();
    long steps = 0;
    char **folders = read_options(argv + (argc > 0), &steps);
    if (folders)
        run(folders[0] ? folders[0] : "/usr/share/datasets/fashion-mnist",
            folders[0] && folders[1] ? folders[1] : ".", steps);
    if (tn_scope_end() == TN_OK)
        return 0;
    fprintf(stderr, "fashion_mnist: %s\n", tn_last_error()->message);
    return 1;
}
