/* The JSON reader, beside Jansson's. */
#include "support.h"

#include "io/json.h"

#include <string.h>

static const char *const texts[] = {
    "{\"a\": [1, -0, 2.5e-3, 1E+2, -9223372036854775808], \"\": {\"b\": null}} ",
    "[true,false,[],{},\"\\\"\\\\\\/\\b\\f\\n\\r\\t\",0.1,1e308,4.9e-324]",
    "{\"\\u0041\\u00e9\\u20AC\\ud83d\\ude00\":\"\xc3\xa9\\u0000\",\"k\":9223372036854775807}"};

static void compare(const char *text, size_t bytes, bool allow_nul) {
    size_t flags = JSON_DECODE_ANY | JSON_REJECT_DUPLICATES | (allow_nul ? JSON_ALLOW_NUL : 0);
    json_t *expected = json_loadb(text, bytes, flags, NULL);
    tn_scope_begin();
    json_t *actual = tn_json_parse(text, bytes, allow_nul, "the text");
    if (expected ? !json_equal(actual, expected) : actual != NULL)
        fail_msg("%.*s", (int)bytes, text);
    assert_int_equal(tn_scope_end(), expected ? TN_OK : TN_ERROR_FILE_FORMAT);
    json_decref(expected);
}

TEST_CASE(texts_that_are_cut_or_changed_anywhere_read_as_in_jansson) {
    static const char marks[] = "{}[]\",:\\u0189dDeE.+- \ntk\x1f\x80\xc3\xff";
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        char text[128];
        size_t bytes = strlen(texts[i]);
        for (size_t place = 0; place <= bytes; place++) {
            compare(memcpy(text, texts[i], bytes + 1), place, i > 0);
            compare(text, place, false);
            for (const char *mark = marks; *mark; mark++) {
                text[place] = *mark;
                compare(text, bytes, true);
            }
        }
    }
}

TEST_CASE(deep_nesting_is_refused) {
    static char text[100000];
    memset(text, '[', sizeof text);
    assert_fails(tn_json_parse(text, sizeof text, false, "it"), TN_ERROR_FILE_FORMAT, "nest");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(texts_that_are_cut_or_changed_anywhere_read_as_in_jansson),
        SCOPED_TEST(deep_nesting_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
