package ini_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/go-logr/logr/funcr"
	"github.com/google/go-cmp/cmp"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/ini"
)

const clean = `[Global]
project-id = shop
multizone = true
node-tags = a
node-tags = b
[ServiceOverride "1"]
URL = https://one
[ServiceOverride "2"]
URL = https://two
`

type config struct {
	Project   string
	Multizone bool
	Tags      []string
	URLs      []string
}

// load returns what a provider would read, and the lines that were logged.
func load(ctx context.Context, file string) (c config, log []string, err error) {
	f, err := ini.Read(strings.NewReader(file))
	if err != nil {
		return config{}, nil, err
	}
	global := f.Section("global")
	c = config{Project: global.String("project-id"), Multizone: global.Bool("multizone"), Tags: global.Strings("node-tags")}
	for _, s := range f.Subsections("ServiceOverride") {
		url := s.String("URL")
		if url == "" {
			s.Errorf("URL", "URL is missing")
		}
		c.URLs = append(c.URLs, s.Subsection+" "+url)
	}
	logger := funcr.New(func(_, line string) { log = append(log, line) }, funcr.Options{})
	err = f.Finish(klog.NewContext(ctx, logger))
	return c, log, err
}

func inUTF16(s string, order binary.AppendByteOrder) string {
	var raw []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		raw = order.AppendUint16(raw, unit)
	}
	return string(raw)
}

func edit(oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(clean) }

var spellings = map[string]string{
	"clean":                  clean,
	"byte-order mark":        "\uFEFF" + clean,
	"joined files":           edit("[Service", "\uFEFF[Service"),
	"CRLF":                   edit("\n", "\r\n"),
	"CR":                     edit("\n", "\r"),
	"no final newline":       strings.TrimSpace(clean),
	"UTF-16 from Windows":    inUTF16("\uFEFF"+edit("\n", "\r\n"), binary.LittleEndian),
	"UTF-16 big-endian":      inUTF16("\uFEFF"+clean, binary.BigEndian),
	"letter case":            edit("Global", "GLOBAL", "project-id", "Project-ID", "true", "TRUE", "ServiceOverride", "serviceoverride"),
	"underscores":            edit("project-id", "project_id"),
	"double quotes":          edit("shop", `"shop"`, "true", `"true"`),
	"single quotes":          edit("shop", `'shop' # ours`, `"1"`, `'1'`),
	"curly quotes":           edit("shop", `“shop”`, `"1"`, `“1”`),
	"comments":               "# it's \"ours\n; caf\xe9\n" + edit("\n", " ; why\n"),
	"blank lines and spaces": edit("\n", " \t\n\n  ", " = ", "\u00a0=\t", "[Global]", "[ Global ]"),
	"no spaces":              edit(" = ", "="),
	"a key alone is true":    edit("multizone = true", "multizone"),
	"the same value twice":   clean + "[global]\nproject-id = shop\nmultizone = yes\n",
	"a list starts again":    edit("node-tags = a", "node-tags = x\nnode-tags\nnode-tags = a"),
	"continued line":         edit("shop", "sh\\\nop"),
}

func TestEverySpellingGivesTheSameResult(t *testing.T) {
	want := config{Project: "shop", Multizone: true, Tags: []string{"a", "b"}, URLs: []string{"1 https://one", "2 https://two"}}
	for name, file := range spellings {
		got, log, err := load(t.Context(), file)
		if diff := cmp.Diff(want, got); diff != "" || err != nil || len(log) > 0 {
			t.Errorf("%s: error %v, log %q, difference (-want +got):\n%s", name, err, log, diff)
		}
	}
}

func TestQuotesProtectAValue(t *testing.T) {
	for written, want := range map[string]string{
		`" a;b#c "`:     " a;b#c ",
		`"{\"n\":1}\\"`: `{"n":1}\`,
		`a "b" c ; d`:   "a b c",
		`a=b`:           "a=b",
		`it's`:          "it's",
		`; nothing`:     "",
	} {
		if got, _, err := load(t.Context(), "[global]\nproject-id = "+written); got.Project != want || err != nil {
			t.Errorf("%s gives %q and error %v, want %q", written, got.Project, err, want)
		}
	}
}

func TestAmbiguityIsAnErrorWithItsLineAndWithoutItsValue(t *testing.T) {
	for file, want := range map[string]string{
		"project-id = secret":                                        "line 1: a key comes before any section",
		"[global\n":                                                  "line 1: a header",
		"[global] project-id = secret":                               "line 1: a header",
		"[global]\r\n\r\nproject-id: secret":                         "line 3: expected key = value",
		"[global]\nproject-id = \"secret":                            "line 2: a quote is not closed",
		"[global]\nproject-id = 'secret":                             "line 2: a quote is not closed",
		"[global]\nproject-id = 'a' secret":                          "line 2: text follows",
		"[global]\nproject-id = C:\\secret":                          "line 2: a backslash",
		"[global]\nproject-id":                                       "line 2: project-id has no value",
		"[global]\nproject-id = secret\u200b":                        "line 2: the value of project-id has an invisible",
		"[global]\nproject-id = secret\xe9":                          "line 2: the value of project-id",
		"[global]\nmultizone = secret":                               "line 2: multizone must be true or false",
		"[global]\nmultizone\nmultizone = no":                        "line 3: multizone has another value on line 2",
		"[global]\nproject-id = a\n[Global]\nPROJECT-ID = secret":    "line 4: project-id has another value on line 2",
		"[global]\nx = a\\\nb\n[ServiceOverride \"1\"]\ny=secret":    "line 4: URL is missing",
		"[global]\nx = \x00secret":                                   "line 2: this is not text",
		inUTF16("\uFEFF[global]\n", binary.LittleEndian) + "a=b\n\n": "line 2: expected key = value",
		inUTF16(clean, binary.LittleEndian):                          "line 1: this is not text; save the file as UTF-8",
	} {
		_, _, err := load(t.Context(), file)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives error %v, want %q and no value", file, err, want)
		}
	}
}

func TestUnusedKeysAreNamedOnceAndWithoutValues(t *testing.T) {
	got, log, err := load(t.Context(), clean+"[global]\ntoken-body = secret1\nToken-Body = secret2\nsecret3\n[other]\nx = secret4\n")
	if err != nil || got.Project != "shop" || len(log) != 1 {
		t.Fatalf("got %+v, error %v and log %q, want the project and one warning", got, err, log)
	}
	if want := `["Global.token-body" "line 13" "other.x"]`; !strings.Contains(log[0], want) || strings.Contains(log[0], "secret") {
		t.Errorf("the warning is %s, want the keys %s and no value", log[0], want)
	}
}

func TestAStrictFileRefusesWhatNobodyKnowsAndNamesTheNearest(t *testing.T) {
	for file, want := range map[string]string{
		"[global]\nProject_ID = a\ntoken-body = secret": "",
		"[global]\nporject-id = secret":                 "line 2: the key porject-id is unknown; did you mean project-id?",
		"[global]\ntoken-bdy = secret":                  "did you mean token-body?",
		"# nothing\n":                                   "the file is empty",
		"[global]\nsecret":                              "line 2: this is no known key",
		"[Globals]\nproject-id = secret":                "line 1: the section [Globals] is unknown; did you mean [global]?",
		"[global \"a\"]\nproject-id = secret":           "did you mean [global]?",
		"[ServiceOverride]\nURL = secret":               `did you mean [ServiceOverride "1"]?`,
	} {
		f, err := ini.Read(ini.Strict{Reader: strings.NewReader(file)})
		if err != nil {
			t.Fatal(err)
		}
		f.Section("global").String("project-id")
		f.Section("global").Ignore("token-body")
		f.Subsections("ServiceOverride")
		err = f.Finish(t.Context())
		if got := fmt.Sprint(err); (err == nil) != (want == "") || !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%q gives error %v, want %q and no value", file, err, want)
		}
	}
}

func TestTheWarningIsBounded(t *testing.T) {
	file := bytes.NewBufferString("[global]\n")
	for i := range 1000 {
		fmt.Fprintf(file, "key%d = x\n", i)
	}
	if _, log, _ := load(t.Context(), file.String()); len(log) != 1 || !strings.Contains(log[0], "and 950 more") {
		t.Errorf("the log is %q, want one line that counts the keys it leaves out", log)
	}
}

func TestAFileOverOneMiBIsRefused(t *testing.T) {
	full := clean + strings.Repeat("#", 1<<20-len(clean))
	if _, _, err := load(t.Context(), full); err != nil {
		t.Errorf("a file of exactly 1 MiB: %v", err)
	}
	if _, _, err := load(t.Context(), full+"#"); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Errorf("one byte more gives error %v, want one that names the limit", err)
	}
}

// FuzzRead checks that a file means the same after Windows has saved it.
func FuzzRead(f *testing.F) {
	for _, file := range spellings {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		want, _, err := load(t.Context(), file)
		if err != nil || strings.ContainsAny(file, "\r\x00") || strings.ToValidUTF8(file, "") != file || len(file) > 1<<17 {
			return
		}
		got, _, err := load(t.Context(), inUTF16("\uFEFF"+strings.ReplaceAll(file, "\n", "\r\n"), binary.LittleEndian))
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("as UTF-16 with CRLF: error %v, difference (-want +got):\n%s", err, diff)
		}
	})
}
