package aws_test

import (
	"bytes"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/text/encoding/unicode"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/ccmkit/ccmkit/cloudprovider/aws"
)

const cleanConfig = `[Global]
Region = eu-west-1
VPC = vpc-1
SubnetID = subnet-1
RouteTableID = rtb-1
RouteTableID = rtb-2
RoleARN = arn:aws:iam::123456789012:role/ccm
KubernetesClusterID = prod
NodeIPFamilies = ipv6
NodeIPFamilies = ipv4

[ServiceOverride "1"]
Service = ec2
Region = eu-west-1
URL = https://ec2.example.com
SigningRegion = eu-central-1
`

const untidyConfig = `; from the old manager
[global]

zone = "eu-west-1b"  # not Region
vpc=vpc-1
routetableid = rtb-2, rtb-1
rolearn = "arn:aws:iam::123456789012:role/ccm"
KUBERNETESCLUSTERTAG = prod
nodeipfamilies = IPv6,IPv4
ElbSecurityGroup = sg-1
[serviceoverride "x"]
service = ec2
region = eu-west-1
url = https://ec2.example.com
signingregion = eu-central-1
signingmethod = v4
`

func TestEverySpellingOfAConfigReadsAlike(t *testing.T) {
	want := aws.Options{
		Region: "eu-west-1", VPCID: "vpc-1", RouteTableIDs: []string{"rtb-1", "rtb-2"}, RoleARN: "arn:aws:iam::123456789012:role/ccm",
		ClusterID: "prod", NodeIPFamilies: []v1.IPFamily{v1.IPv6Protocol, v1.IPv4Protocol},
		Endpoints: []aws.Endpoint{{Service: "ec2", Region: "eu-west-1", URL: "https://ec2.example.com", SigningRegion: "eu-central-1"}},
	}
	windows := strings.ReplaceAll(cleanConfig, "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	noError(t, err)
	for name, file := range map[string]string{"clean": cleanConfig, "BOM and CRLF": "\uFEFF" + windows, "UTF-16": wide, "untidy": untidyConfig} {
		logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true)))
		got, err := aws.ReadConfig(klog.NewContext(t.Context(), logger), strings.NewReader(file))
		noError(t, err)
		same(t, name, got, want)
		log := logger.GetSink().(ktesting.Underlier).GetBuffer().String()
		if warned := strings.Count(log, "\n") == 1 && strings.Contains(log, "ElbSecurityGroup"); warned != (name == "untidy") || !warned && log != "" {
			t.Errorf("%s: the log is %q", name, log)
		}
	}
}

func TestZoneOutranksRegionWithAWarning(t *testing.T) {
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true)))
	got, err := aws.ReadConfig(klog.NewContext(t.Context(), logger), strings.NewReader("[Global]\nRegion = us-east-1\nZone = us-west-2a"))
	noError(t, err)
	same(t, "region", got.Region, "us-west-2")
	if log := logger.GetSink().(ktesting.Underlier).GetBuffer().String(); !strings.Contains(log, `ignoredRegion="us-east-1"`) {
		t.Errorf("the log is %q", log)
	}
}

func TestNoConfigIsTheZeroOptions(t *testing.T) {
	got, err := aws.ReadConfig(t.Context(), nil)
	noError(t, err)
	same(t, "options", got, aws.Options{})
}

func TestBadConfigNamesItsLine(t *testing.T) {
	const override = "\n[ServiceOverride %q]\nService = ec2\nURL = https://a.example.com"
	for _, tc := range []struct{ lines, line, words string }{
		{"Region = us-east-1\nRegion = us-east-2", "line 3", "another value"},
		{"Zone = nowhere", "line 2", "must be a zone"},
		{"Region = US East", "line 2", "must be a region"},
		{"KubernetesClusterID = a\nKubernetesClusterTag = b", "line 3", "differs"},
		{"VPC = subnet-1", "line 2", "must be a VPC's ID"},
		{"RouteTableID = rtb-*", "line 2", "must be a route table's ID"},
		{"RoleARN = ccm", "line 2", "must be an ARN"},
		{"NodeIPFamilies = ipv5", "line 2", "ipv4 or ipv6"},
		{"[ServiceOverride \"1\"]\nService = ec2", "line 3", "lacks its Service or its URL"},
		{"[ServiceOverride \"1\"]\nService = ec2\nURL = ec2.example.com", "line 4", "must be a URL"},
		{strings.Replace(override, "%q", `"1"`, 1) + strings.Replace(override, "%q", `"2"`, 1), "line 7", "twice"},
		{strings.Repeat("#", 1<<20), "", "larger than 1 MiB"},
	} {
		_, err := aws.ReadConfig(t.Context(), strings.NewReader("[Global]\n"+tc.lines))
		wantError(t, err, nil, tc.line, tc.words)
	}
}

// Whatever ReadConfig accepts, New accepts too, so every fault comes with its line.
func FuzzReadConfig(f *testing.F) {
	for _, seed := range []string{cleanConfig, untidyConfig, "", "[Global]\nRouteTableID = ,\nZone = a-1", "\xff\xfe[\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		ctx := klog.NewContext(t.Context(), klog.Logger{})
		opts, err := aws.ReadConfig(ctx, bytes.NewReader(file))
		if err != nil {
			wantError(t, err, nil, "cloud config")
			return
		}
		opts.Config = &sdk.Config{Region: "us-east-1"}
		_, err = aws.New(ctx, opts)
		noError(t, err)
	})
}
