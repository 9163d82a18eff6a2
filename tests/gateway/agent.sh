# sh agent.sh STORY: the stories of node/agent.js that need no JSON parser, with curl.
create() {
  curl --silent --show-error --fail-with-body --no-buffer "$OPENAI_BASE_URL/chat/completions" \
    -H "Authorization: Bearer $OPENAI_API_KEY" -H "Content-Type: application/json" \
    -d "{\"model\": \"gpt-4o\", \"messages\": [{\"role\": \"user\", \"content\": \"$1\"}]$2}"
}
ask() {
  n=0
  while create "Question $1.$n"; do n=$((n + 1)); done
}
parallel() {
  for worker in $(seq 32); do ask "$worker" >/dev/null & done
  wait
}
stream() {
  create Write. ', "stream": true'
}
"$1"
