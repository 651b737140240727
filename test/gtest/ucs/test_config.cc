/*
 * test_config.cc - settings as people write them: in the environment and in ucx.conf.
 */
#include <common/test.h>

#include <ucs/config/global_opts.h>
#include <ucs/config/parser.h>
#include <ucs/time/time.h>

#include <sys/stat.h>
#include <unistd.h>

namespace
{

struct inner_opts {
    unsigned depth;
    size_t size;
};

struct outer_opts {
    inner_opts inner;
    int flag, number;
    unsigned color;
    uint64_t colors;
    ucs_ternary_auto_value_t huge;
    double delay;
    ucs_time_t timeout;
    ucs_config_thresh_t thresh;
    ucs_range_spec_t ports;
    ucs_config_allow_list_t tls;
    char *text;
};

const char *color_names[] = {"red", "green", "off", nullptr};

ucs_config_field_t inner_table[] = {
    {"DEPTH", "1", "How deep.", offsetof(inner_opts, depth), UCS_CONFIG_TYPE_UINT},
    {"SIZE", "auto", "How large.", offsetof(inner_opts, size), UCS_CONFIG_TYPE_MEMUNITS},
    {nullptr}};

#define FIELD(name, value, member, type)                               \
    {                                                                  \
        name, value, "Two\nlines.", offsetof(outer_opts, member), type \
    }

ucs_config_field_t outer_table[] = {
    FIELD("INNER_", "DEPTH=2", inner, UCS_CONFIG_TYPE_TABLE(inner_table)),
    FIELD("FLAG", "n", flag, UCS_CONFIG_TYPE_BOOL),
    FIELD("NUMBER", "0", number, UCS_CONFIG_TYPE_INT),
    FIELD("COLOR", "red", color, UCS_CONFIG_TYPE_ENUM(color_names)),
    FIELD("COLORS", "", colors, UCS_CONFIG_TYPE_BITMAP(color_names)),
    FIELD("HUGE", "try", huge, UCS_CONFIG_TYPE_TERNARY),
    FIELD("DELAY", "1s", delay, UCS_CONFIG_TYPE_TIME),
    FIELD("TIMEOUT", "inf", timeout, UCS_CONFIG_TYPE_TIME_UNITS),
    FIELD("THRESH", "auto", thresh, UCS_CONFIG_TYPE_THRESH),
    FIELD("PORTS", "0", ports, UCS_CONFIG_TYPE_RANGE_SPEC),
    FIELD("TLS", "all", tls, UCS_CONFIG_TYPE_ALLOW_LIST),
    FIELD("TEXT", "", text, UCS_CONFIG_TYPE_STRING),
    {nullptr}};

UCS_CONFIG_REGISTER_TABLE(outer_table, "Trial", "TRIAL_", outer_opts, &ucs_config_global_list)

} // namespace

class config : public testing::Test
{
protected:
    void SetUp() override
    {
        ASSERT_NE(nullptr, mkdtemp(dir.data()));
        dir_var.emplace("UCX_CONFIG_DIR", dir);
        write_conf("");
        ASSERT_EQ(UCS_OK, fill());
    }

    void TearDown() override
    {
        ucs_config_parser_release_opts(&opts, outer_table);
        remove((dir + "/ucx.conf").c_str());
        rmdir(dir.c_str());
        ucs_config_parse_config_files();
    }

    void write_conf(const std::string &text)
    {
        FILE *file = fopen((dir + "/ucx.conf").c_str(), "w");

        fwrite(text.data(), 1, text.size(), file);
        fclose(file);
        ucs_config_parse_config_files();
    }

    ucs_status_t fill(const char *prefix = "UCX_", int ignore_errors = 0)
    {
        ucs_config_parser_release_opts(&opts, outer_table);
        return ucs_config_parser_fill_opts(&opts, UCS_CONFIG_GET_TABLE(outer_table), prefix,
                                           ignore_errors);
    }

    ucs_status_t set(const char *name, const char *value)
    {
        return ucs_config_parser_set_value(&opts, outer_table, "TRIAL_", name, value);
    }

    std::string get(const char *name)
    {
        char value[256] = "";

        EXPECT_EQ(UCS_OK,
                  ucs_config_parser_get_value(&opts, outer_table, name, value, sizeof(value)));
        return value;
    }

    std::string print(int flags)
    {
        char *buffer;
        size_t length;
        FILE *stream = open_memstream(&buffer, &length);

        ucs_config_parser_print_opts(stream, "Trial", &opts, outer_table, "TRIAL_", "UCX_",
                                     ucs_config_print_flags_t(flags), nullptr);
        fclose(stream);
        std::string text = buffer;
        free(buffer);
        return text;
    }

    std::string dir = testing::TempDir() + "weft-config-XXXXXX";
    std::optional<scoped_env> dir_var;
    outer_opts opts = {};
};

TEST_F(config, values_mean_what_they_look_like)
{
    const char *cases[][3] = {{"SIZE", "8k", "8K"},
                              {"SIZE", " 8 KB\r", "8K"},
                              {"SIZE", "'8KiB'", "8K"},
                              {"SIZE", "1.5m", "1536K"},
                              {"SIZE", "8193b", "8193"},
                              {"SIZE", "INF", "inf"},
                              {"SIZE", "0x1000", "4K"},
                              {"SIZE", "0", "0"},
                              {"SIZE", "-1", "inf"},
                              {"DEPTH", "-1", "inf"},
                              {"TIMEOUT", "-1", "inf"},
                              {"THRESH", "-1", "inf"},
                              {"TLS", "sm,^tcp", "sm,^tcp"},
                              {"TLS", "^", "^"},
                              {"DEPTH", "010", "10"},
                              {"DEPTH", "1e3", "1000"},
                              {"DEPTH", "inf", "inf"},
                              {"NUMBER", "-2147483648", "-2147483648"},
                              {"FLAG", "YES", "y"},
                              {"FLAG", "\"off\"", "n"},
                              {"FLAG", "True", "y"},
                              {"HUGE", "1", "y"},
                              {"HUGE", "Try", "try"},
                              {"COLOR", "GREEN", "green"},
                              {"COLOR", "no", "off"},
                              {"COLORS", "Green , red,", "red,green"},
                              {"DELAY", "20", "20s"},
                              {"DELAY", "0.25 s", "250ms"},
                              {"DELAY", "2m", "120s"},
                              {"DELAY", "inf", "inf"},
                              {"TIMEOUT", "1500US", "1.5ms"},
                              {"TIMEOUT", "auto", "auto"},
                              {"THRESH", "8k", "8K"},
                              {"THRESH", "Intra: 8k , inter:1m", "intra:8K,inter:1M"},
                              {"THRESH", "inter:1k", "intra:auto,inter:1K"},
                              {"THRESH", "intra:1,2", "intra:1,inter:2"},
                              {"PORTS", "10 - 20", "10-20"},
                              {"PORTS", "7", "7"},
                              {"TLS", " sm , self,,", "sm,self"},
                              {"TLS", "\"sm\",\"tcp\"", "sm,tcp"},
                              {"TLS", "ALL", "all"},
                              {"TLS", "^ rc, ^ud", "^rc,ud"},
                              {"TLS", "\\rc_verbs", "\\rc_verbs"},
                              {"text", " \"a b\" ", "a b"}};

    for (auto &c : cases) {
        EXPECT_EQ(UCS_OK, set(c[0], c[1])) << c[0] << "=" << c[1];
        EXPECT_EQ(c[2], get(c[0])) << c[0] << "=" << c[1];
    }
    EXPECT_EQ(1000000u, (set("TIMEOUT", "1ms"), opts.timeout));
    EXPECT_EQ(8192u, (set("SIZE", "8k"), opts.inner.size));
}

TEST_F(config, wrong_value_draws_one_message_and_changes_nothing)
{
    const char *cases[][3] = {{"SIZE", "8q", "8k"},
                              {"SIZE", "-8k", "8k"},
                              {"SIZE", "16E", "8k"},
                              {"SIZE", "1.5", "8k"},
                              {"SIZE", "", "8k"},
                              {"SIZE", "nan", "8k"},
                              {"SIZE", "8k 9", "8k"},
                              {"DEPTH", "4294967296", "number"},
                              {"DEPTH", "12abc", "number"},
                              {"DEPTH", "1,000", "number"},
                              {"FLAG", "maybe", "y or n"},
                              {"HUGE", "auto", "try"},
                              {"COLOR", "blue", "red, green"},
                              {"COLORS", "red,blue", "red, green"},
                              {"DELAY", "-1s", "ms"},
                              {"DELAY", "5 parsecs", "ms"},
                              {"THRESH", "8,192", "intra"},
                              {"THRESH", "outer:1", "intra"},
                              {"PORTS", "20-10", "range"},
                              {"TLS", "all,sm", "list"},
                              {"TLS", "^^rc", "list"}};

    for (auto &c : cases) {
        std::string before = get(c[0]);
        log_capture log;

        EXPECT_EQ(UCS_ERR_INVALID_PARAM, set(c[0], c[1])) << c[0] << "=" << c[1];
        EXPECT_EQ(before, get(c[0]));
        EXPECT_TRUE((log.count() == 1) && log.contains(c[0]) && log.contains(c[1]) &&
                    log.contains(c[2]))
            << log.text();
    }
    EXPECT_EQ(UCS_ERR_NO_ELEM, set("NOTHING", "1"));
}

TEST_F(config, stronger_source_wins_and_then_the_outer_prefix)
{
    auto depth = [&] { return (fill("MPI_UCX_") == UCS_OK) ? opts.inner.depth : 0; };

    EXPECT_EQ(2u, depth()) << "the table's default for its sub-table";
    write_conf("UCX_TRIAL_DEPTH=3\nUCX_INNER_DEPTH=99\n");
    EXPECT_EQ(3u, depth());
    scoped_env inner("UCX_INNER_DEPTH", "4");
    EXPECT_EQ(4u, depth());
    scoped_env outer("UCX_TRIAL_DEPTH", "5");
    EXPECT_EQ(5u, depth());
    scoped_env prefixed("MPI_UCX_INNER_DEPTH", "6");
    EXPECT_EQ(6u, depth());
    EXPECT_EQ(5u, (fill(), opts.inner.depth));
}

TEST_F(config, wrong_variable_is_reported_once_with_its_place_unless_overridden)
{
    log_capture log;

    write_conf("\nUCX_TRIAL_COLOR=blue\n");
    {
        scoped_env stronger("UCX_TRIAL_COLOR", "green");
        EXPECT_EQ(UCS_OK, fill());
        EXPECT_EQ(0u, log.count());
    }
    EXPECT_EQ(UCS_ERR_INVALID_PARAM, fill());
    EXPECT_EQ(UCS_OK, fill("UCX_", 1));
    EXPECT_EQ("red", get("COLOR"));
    EXPECT_EQ(1u, log.count());
    EXPECT_TRUE(log.contains("ucx.conf:2: invalid value 'blue' for UCX_TRIAL_COLOR")) << log.text();
}

TEST_F(config, file_reads_the_same_however_it_was_saved)
{
    std::string little = "\xff\xfe", big = "\xfe\xff";

    for (char c : std::string("UCX_TRIAL_SIZE=8k\r\nUCX_TRIAL_TLS=sm,self")) {
        little += {c, '\0'};
        big += {'\0', c};
    }
    for (const std::string &text : std::vector<std::string>{
             "\xef\xbb\xbfUCX_TRIAL_SIZE=8k\r\n\r\nUCX_TRIAL_TLS=sm,self\r\n",
             "UCX_TRIAL_SIZE=8k\rUCX_TRIAL_TLS=sm,self",
             "# one\n; two\n[any title]\n\t ucx_trial_size = 8KB # it's\nUCX_TRIAL_TLS: sm, self ; "
             "so\n",
             "UCX_TRIAL_SIZE=1\nexport UCX_TRIAL_SIZE=\"8K\"\nUCX_TRIAL_TLS='sm,self' # c\n",
             "UCX_TRIAL_SIZE\u00a0=\u201c8k\u201d\nUCX_TRIAL_TLS=\u2018sm,self\u2019\n", little,
             big}) {
        write_conf(text);
        ASSERT_EQ(UCS_OK, fill()) << text;
        EXPECT_EQ("8K sm,self", get("SIZE") + " " + get("TLS")) << text;
    }
}

TEST_F(config, section_for_another_host_is_skipped)
{
    write_conf("[a]\nCPU model=Abacus\nUCX_TRIAL_NUMBER=1\n[b]\nCPU vendor=*\nUCX_TRIAL_DEPTH=7\n");
    ASSERT_EQ(UCS_OK, fill());
    EXPECT_EQ("0 7", get("NUMBER") + " " + get("DEPTH"));
}

TEST_F(config, line_that_is_no_setting_is_named_and_the_rest_is_read)
{
    log_capture log;

    write_conf("UCX_TRIAL_NUMBER 1\r\nUCX_TRIAL_DEPTH=7\r\n");
    ASSERT_EQ(UCS_OK, fill());
    EXPECT_EQ(7u, opts.inner.depth);
    EXPECT_EQ(1u, log.count("ucx.conf:1: skipping 'UCX_TRIAL_NUMBER 1'")) << log.text();
}

TEST_F(config, pipe_in_place_of_the_file_does_not_hang)
{
    log_capture log;

    remove((dir + "/ucx.conf").c_str());
    ASSERT_EQ(0, mkfifo((dir + "/ucx.conf").c_str(), 0600));
    ucs_config_parse_config_files();
    EXPECT_EQ(1u, log.count("not a plain file"));
}

TEST_F(config, printed_settings_read_back_the_same)
{
    set("TEXT", "a # b");
    set("TLS", "^rc,ud");
    set("THRESH", "intra:8193,inter:inf");
    set("DELAY", "1.25us");
    std::string plain = print(UCS_CONFIG_PRINT_CONFIG);
    std::string full  = print(UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_HEADER |
                              UCS_CONFIG_PRINT_DOC | UCS_CONFIG_PRINT_COMMENT_DEFAULT);

    EXPECT_NE(std::string::npos, full.find("# UCX_TRIAL_DEPTH=2\n")) << full;
    EXPECT_NE(std::string::npos, full.find("inherits:  UCX_INNER_DEPTH")) << full;
    for (const std::string &text : {plain, full}) {
        write_conf(text);
        ASSERT_EQ(UCS_OK, fill());
        EXPECT_EQ(plain, print(UCS_CONFIG_PRINT_CONFIG));
    }
}

TEST_F(config, clone_outlives_the_original)
{
    outer_opts copy;

    set("TEXT", "kept");
    set("TLS", "^mlx*,Eth0");
    ASSERT_EQ(UCS_OK, ucs_config_parser_clone_opts(&opts, &copy, outer_table));
    ASSERT_EQ(UCS_OK, fill());
    EXPECT_STREQ("kept", copy.text);
    EXPECT_FALSE(ucs_config_allow_list_allows(&copy.tls, "mlx5_0"));
    EXPECT_FALSE(ucs_config_allow_list_allows(&copy.tls, "eth0"));
    EXPECT_TRUE(ucs_config_allow_list_allows(&copy.tls, "lo"));
    EXPECT_TRUE(ucs_config_allow_list_allows(&opts.tls, "eth0"));
    ucs_config_parser_release_opts(&copy, outer_table);
}

TEST_F(config, misspelt_variable_draws_one_warning_with_the_nearest_name)
{
    scoped_env swapped("UCX_LOG_LEVLE", "info"), bare("UCX_COLORS", "red"), far("UCX_XYZZY", "1");
    scoped_env known("UCX_INNER_SIZE", "1"), gpu("UCX_CUDA_IPC_CACHE", "n"),
        mlx("UCX_RC_MLX5_SL", "1");
    log_capture log;

    write_conf("UCX_TRIAL_TSL=sm\n");
    ucs_config_warn_unused_env_vars("UCX_");
    ucs_config_warn_unused_env_vars("MPI_UCX_");
    EXPECT_EQ(1u, log.count("did you mean UCX_LOG_LEVEL?")) << log.text();
    EXPECT_EQ(1u, log.count("did you mean UCX_TRIAL_COLORS?"));
    EXPECT_EQ(1u, log.count("did you mean UCX_TRIAL_TLS?"));
    EXPECT_EQ(1u, log.count("UCX_XYZZY is not a setting of Weft and has no effect ("));
    EXPECT_EQ(0u,
              log.count("INNER") + log.count("CUDA") + log.count("MLX5") + log.count("CONFIG_DIR"));
}

TEST_F(config, warning_about_unused_variables_can_be_turned_off)
{
    scoped_env unknown("UCX_XYZZY", "1");
    log_capture log;

    ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("WARN_UNUSED_ENV_VARS", "n"));
    ucs_config_warn_unused_env_vars("UCX_");
    ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("WARN_UNUSED_ENV_VARS", "y"));
    EXPECT_EQ(0u, log.count());
}

TEST_F(config, list_takes_a_range_of_numbers)
{
    set("TLS", "mlx5_[8-11]:1");
    for (const char *name : {"mlx5_8:1", "mlx5_11:1"}) {
        EXPECT_TRUE(ucs_config_allow_list_allows(&opts.tls, name)) << name;
    }
    for (const char *name : {"mlx5_7:1", "mlx5_12:1", "mlx5_9:2", "mlx5_", "mlx"}) {
        EXPECT_FALSE(ucs_config_allow_list_allows(&opts.tls, name)) << name;
    }
}

/* Stands in for the RC transport's table, which libuct has. */
struct rc_opts {
    unsigned retries;
    unsigned queue_length;
};

static ucs_config_field_t rc_table[] = {
    {"RETRY_COUNT", "6", "", offsetof(rc_opts, retries), UCS_CONFIG_TYPE_UINT},
    {"RX_QUEUE_LEN", "512", "", offsetof(rc_opts, queue_length), UCS_CONFIG_TYPE_UINT},
    {}};

UCS_CONFIG_REGISTER_TABLE(rc_table, "RC", "RC_", rc_opts, &ucs_config_global_list)

TEST_F(config, ucxs_name_for_a_setting_works_and_the_narrowest_wins)
{
    rc_opts rc;
    auto retries = [&] {
        EXPECT_EQ(UCS_OK,
                  ucs_config_parser_fill_opts(&rc, UCS_CONFIG_GET_TABLE(rc_table), nullptr, 0));
        return rc.retries;
    };

    write_conf("UCX_RC_MLX5_RETRY_COUNT=2\nUCX_RC_VERBS_RETRY_COUNT=7\nUCX_RC_RETRY_COUNT=1\n");
    EXPECT_EQ(2u, retries()) << "UCX's default, as in a file that it wrote, undid an edited line";
    scoped_env verbs("UCX_RC_VERBS_RETRY_COUNT", "7"), dc("UCX_DC_MLX5_RETRY_COUNT", "3");
    EXPECT_EQ(7u, retries());
    EXPECT_EQ(UCS_OK,
              ucs_config_parser_set_value(&rc, rc_table, "RC_", "RC_VERBS_RETRY_COUNT", "4"));
    EXPECT_EQ(4u, rc.retries);
}

TEST_F(config, setting_of_ucxs_warns_only_if_ignoring_it_matters)
{
    scoped_env harmless("UCX_TCP_TX_SEG_SIZE", "1m"), usual("UCX_RC_VERBS_REVERSE_SL", "auto");
    scoped_env level("UCX_IB_REVERSE_SL", "3");
    log_capture log;

    ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("WARN_UNUSED_ENV_VARS", "n"));
    ucs_config_warn_unused_env_vars("UCX_");
    EXPECT_EQ(1u, log.count("UCX_IB_REVERSE_SL=3 is not supported")) << log.text();
    ASSERT_EQ(UCS_OK, ucs_global_opts_set_value("WARN_UNUSED_ENV_VARS", "y"));
    ucs_config_warn_unused_env_vars("UCX_");
    EXPECT_EQ(1u, log.count("REVERSE_SL") + log.count("SEG_SIZE")) << log.text();
}

TEST_F(config, hint_never_swaps_a_short_word_for_another)
{
    char hint[64];

    EXPECT_TRUE(ucs_config_nearest_field("RC_RX_QUEUE_LNE", hint, sizeof(hint)));
    EXPECT_FALSE(ucs_config_nearest_field("RC_TX_QUEUE_LNE", hint, sizeof(hint))) << hint;
    EXPECT_FALSE(ucs_config_nearest_field("UD_RETRY_COUNT", hint, sizeof(hint))) << hint;
}
