package inspectcmd

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// pagingServer lists healthy Nodes and their Leases. Its clock stands at one moment.
type pagingServer struct {
	url      string
	cloud    *fake.Cloud
	now      time.Time
	nodes    []v1.Node
	leases   []coordinationv1.Lease
	requests atomic.Int64
}

func startPagingServer(t *testing.T, size int, now time.Time) *pagingServer {
	s := &pagingServer{cloud: fake.NewCloud(fake.CloudOptions{MaxBatch: 1000}), now: now}
	for i := range size {
		podCIDR := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 244, byte(i / 32), byte(i % 32 * 8)}), 29)
		node := s.cloud.AddInstance(fake.Instance{Name: fmt.Sprint("node-", i)}).Node(podCIDR.String())
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}, {Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse}}
		s.cloud.AddRoute(cloudprovider.Route{Destination: podCIDR, Target: cloudprovider.TargetOf(node)})
		s.nodes = append(s.nodes, *node)
		s.leases = append(s.leases, coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: node.Name}, Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(now))},
		})
	}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *pagingServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requests.Add(1)
	from, _ := strconv.Atoi(r.FormValue("continue"))
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	if r.Method != http.MethodGet || limit <= 0 || limit >= 5000 {
		http.Error(w, "want a paged list", http.StatusBadRequest)
		return
	}
	to, meta := min(from+limit, len(s.nodes)), metav1.ListMeta{}
	if to < len(s.nodes) {
		meta.Continue = strconv.Itoa(to)
	}
	var list runtime.Object = &storagev1.VolumeAttachmentList{}
	switch path.Base(r.URL.Path) {
	case "nodes":
		list = &v1.NodeList{ListMeta: meta, Items: s.nodes[from:to]}
	case "leases":
		list = &coordinationv1.LeaseList{ListMeta: meta, Items: s.leases[from:to]}
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	w.Header().Set("Date", s.now.UTC().Format(http.TimeFormat))
	versions := schema.GroupVersions{v1.SchemeGroupVersion, coordinationv1.SchemeGroupVersion, storagev1.SchemeGroupVersion}
	_ = scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), versions).Encode(list, w) // The client reports a broken reply.
}

// kubeconfig writes a file whose one context, which is current, leads to the server.
func (s *pagingServer) kubeconfig(t *testing.T, context string) string {
	file := filepath.Join(t.TempDir(), "config")
	config := fmt.Sprintf("{apiVersion: v1, kind: Config, current-context: %[1]s, clusters: [{name: %[1]s, cluster: {server: %[2]q}}], "+
		"contexts: [{name: %[1]s, context: {cluster: %[1]s}}]}", context, s.url)
	if err := os.WriteFile(file, []byte("---\n"+config), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func (s *pagingServer) run(t *testing.T, status int, args ...string) string {
	t.Helper()
	var output strings.Builder
	if got := (Command{Env: envOf(s.cloud, &output, &output)}).Run(t.Context(), withFlags(args...)); got != status {
		t.Errorf("%v exited with %d, want %d:\n%.2000s", args, got, status, &output)
	}
	return output.String()
}

func TestFiveThousandNodesTakeAHandfulOfCalls(t *testing.T) {
	s := startPagingServer(t, 5000, time.Now())
	output := s.run(t, exitAgree, "--kubeconfig="+s.kubeconfig(t, "big"))
	if !strings.HasSuffix(output, "agree on 5000 Nodes.\n") || strings.Count(output, "Present") != 5000 {
		t.Errorf("it printed %.1000s", output)
	}
	if requests, calls := s.requests.Load(), s.cloud.CallCount(); requests != 8 || calls != 6 {
		t.Errorf("it made %d requests and %d cloud calls, want 8 and 6", requests, calls)
	}
}

func TestOurOwnClockSilencesNoNode(t *testing.T) {
	s := startPagingServer(t, 1, time.Now().Add(-time.Hour))
	s.run(t, exitAgree, "--kubeconfig="+s.kubeconfig(t, "behind"))
}

// piped does what the shell's <(cat file) does.
func piped(t *testing.T, file string) string {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = reader.Close() })
	content, readErr := os.ReadFile(file)
	_, writeErr := writer.Write(content)
	if err := errors.Join(readErr, writeErr, writer.Close()); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprint("/dev/fd/", reader.Fd())
}

func TestTheClusterIsFoundAsKubectlFindsIt(t *testing.T) {
	s, other := startPagingServer(t, 1, time.Now()), startPagingServer(t, 0, time.Now())
	first, second, missing := s.kubeconfig(t, "first"), other.kubeconfig(t, "second"), filepath.Join(t.TempDir(), "missing")
	endlessToken := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(endlessToken, []byte("current-context: c\ncontexts: [{name: c, context: {user: u}}]\n"+
		"users: [{name: u, user: {tokenFile: /dev/zero}}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for _, tc := range []struct {
		env    []string
		args   string
		status int
		want   string
	}{
		{[]string{missing, first, second}, "", exitAgree, "(context first) and fake agree on 1 Node"},
		{[]string{first, second}, "--context=second", exitDiffer, "(context second) and fake differ: 1 orphan route"},
		{[]string{second}, "--kubeconfig=" + first, exitAgree, "(context first)"},
		{[]string{second}, "--kubeconfig=" + first + " --context=second", exitUnknown, `"second" does not exist`},
		{[]string{first}, "--kubeconfig=" + missing, exitUnknown, "no such file"},
		{[]string{"/dev/zero"}, "--kubeconfig=" + first, exitAgree, "(context first)"},
		{[]string{first}, "--kubeconfig=/dev/zero", exitUnknown, "larger than 8 MiB; check that it is the right file"},
		{[]string{first, "/dev/zero"}, "", exitUnknown, "/dev/zero is larger than 8 MiB"},
		{[]string{os.DevNull, piped(t, first)}, "", exitAgree, "(context first)"},
		{[]string{second}, "--kubeconfig=" + piped(t, first), exitAgree, "(context first)"},
		{[]string{endlessToken}, "", exitUnknown, "it names /dev/zero, which is no regular file"},
		{[]string{missing}, "", exitUnknown, "set --kubeconfig, KUBECONFIG or --context"},
		{[]string{missing}, "-o json", exitUnknown, `"verdict": "Unknown"`},
	} {
		t.Setenv("KUBECONFIG", strings.Join(tc.env, string(filepath.ListSeparator)))
		wantParts(t, s.run(t, tc.status, strings.Fields(tc.args)...), tc.want)
	}
}
