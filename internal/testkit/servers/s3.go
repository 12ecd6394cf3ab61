package servers

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"example.com/sluice/internal/testkit"
)

// The server's only credentials.
const (
	S3AccessKey = "sluice-test"
	S3SecretKey = "hunter2-of-s3"
)

// S3Env gives a process those credentials, so that it looks for no others.
var S3Env = []string{"AWS_ACCESS_KEY_ID=" + S3AccessKey, "AWS_SECRET_ACCESS_KEY=" + S3SecretKey, "AWS_SESSION_TOKEN="}

// S3Bucket is the server's one bucket.
const S3Bucket = "spool"

// S3 is a SeaweedFS with its S3 gateway.
type S3 struct {
	daemon
	// Address is its HOST:PORT, for plain HTTP.
	Address string
	Client  *minio.Client
}

// StartS3 starts a server that lasts as long as the test.
func StartS3(t testing.TB) *S3 {
	t.Helper()
	s := &S3{daemon: daemon{t: t, dir: testkit.TempDir(t)}}
	testkit.WriteFile(t, filepath.Join(s.dir, "s3.json"), fmt.Sprintf(
		`{"identities": [{"name": "hub", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin", "Read", "Write", "List"]}]}`,
		S3AccessKey,
		S3SecretKey,
	))
	args := []string{
		"server", "-dir=" + s.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.peers=none", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=1024", "-volume.max=64", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0",
	}
	for _, part := range []string{"s3", "master", "volume", "filer"} {
		port := testkit.FreePort(t)
		args = append(args, "-"+part+".port="+port, "-"+part+".port.grpc="+testkit.FreePort(t))
		s.Address = cmp.Or(s.Address, "127.0.0.1:"+port)
	}
	var err error
	s.Client, err = minio.New(
		s.Address,
		&minio.Options{Creds: credentials.NewStaticV4(S3AccessKey, S3SecretKey, ""), Region: "us-east-1", MaxRetries: 1},
	)
	testkit.Must(t, err)
	cmd := exec.Command(testkit.NeedProgram(t, "weed"), args...)
	cmd.Env = []string{"HOME=" + s.dir, "TMPDIR=" + s.dir}
	t.Cleanup(func() { s.stop(syscall.SIGKILL) })
	s.start(cmd, func() bool {
		_ = s.Client.MakeBucket(t.Context(), S3Bucket, minio.MakeBucketOptions{}) // it may be there already
		// Only an object this large needs a volume, and the first volume takes seconds.
		const size = 1 << 20
		_, err := s.Client.PutObject(
			t.Context(),
			S3Bucket,
			"ready",
			io.LimitReader(testkit.Noise(0), size),
			size,
			minio.PutObjectOptions{DisableContentSha256: true},
		)
		return err == nil
	})
	return s
}

// NewPrefix returns a prefix that no other test uses.
func NewPrefix() string { return "test/" + rand.Text() }

// Keys returns the keys of all objects below a prefix.
func (s *S3) Keys(t testing.TB, prefix string) (keys []string) {
	t.Helper()
	for object := range s.Client.ListObjectsIter(t.Context(), S3Bucket,
		minio.ListObjectsOptions{Prefix: prefix + "/", Recursive: true}) {
		testkit.Must(t, object.Err)
		keys = append(keys, object.Key)
	}
	return keys
}

// Put writes an object behind the hubs' backs.
func (s *S3) Put(t testing.TB, key, content string) {
	t.Helper()
	_, err := s.Client.PutObject(
		t.Context(),
		S3Bucket,
		key,
		strings.NewReader(content),
		int64(len(content)),
		minio.PutObjectOptions{},
	)
	testkit.Must(t, err)
}
