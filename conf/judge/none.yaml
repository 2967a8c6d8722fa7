# The official judges are retired, and no answer leaves the machine unless a judge is named.
{}
